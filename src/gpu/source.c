/* source.c: spells out the words of embedded kernel files, and resolves their includes. */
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

static void spell_out(rn_text *text, const char *file)
{
    for (const char *next = file; *next; next++) {
        int word = (unsigned char)*next - RN_FIRST_WORD_CODE;
        if (word < 0)
            continue;
        rn_text_add_bytes(text, file, (size_t)(next - file));
        rn_text_add(text, rn_kernel_words[word]);
        file = next + 1;
    }
    rn_text_add(text, file);
}

static void add_with_includes(rn_text *text, const char *file)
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

void rn_source_add(rn_text *text, const char *file)
{
    rn_text spelled = {0};
    spell_out(&spelled, file);
    add_with_includes(text, rn_text_string(&spelled));
    text->failed |= spelled.failed;
    rn_text_free(&spelled);
}
