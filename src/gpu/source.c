/* source.c: resolves the includes of embedded kernel files. */
#include "gpu/source.h"

#include <string.h>

#include "gpu/embedded.h"

#define DIRECTIVE "#include \""

/* NULL for a file that is not embedded, which is left for the compiler to report. */
static const rn_kernel_part *part_included_at(const char *line)
{
    for (const rn_kernel_part *part = rn_kernel_parts; part->directive; part++) {
        if (strncmp(line, part->directive, strlen(part->directive)) == 0)
            return part;
    }
    return NULL;
}

void rn_source_add(rn_text *text, const char *file)
{
    for (const char *line = file; (line = strstr(line, DIRECTIVE)); line++) {
        const rn_kernel_part *part = part_included_at(line);
        if (!part)
            continue;
        rn_text_add_bytes(text, file, (size_t)(line - file));
        rn_source_add(text, part->text);
        file = line + strlen(part->directive);
    }
    rn_text_add(text, file);
}
