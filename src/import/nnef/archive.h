/* archive.h: the files of an NNEF model, in a folder or in a tar archive that may be gzipped. */
#ifndef RN_IMPORT_NNEF_ARCHIVE_H
#define RN_IMPORT_NNEF_ARCHIVE_H

#include "import/nnef/lexer.h"

typedef struct {
    rn_nnef_reader *reader;
    bool is_archive;
    rn_table members; /* by path; in a folder, those that have been mapped */
    const char *root; /* the archive's folder that holds the graph: "" or "name/" */
    rn_bytes graph;
    void *inflater;
} rn_nnef_files;

bool rn_nnef_is_archive(rn_bytes file);

/* `file` is an archive, or else the graph's text. Set `reader` first, and close the files whatever
 * the outcome. Their bytes live as long as the model. */
void rn_nnef_open_files(rn_nnef_files *files, rn_bytes file);
void rn_nnef_close_files(rn_nnef_files *files);

/* `name` is relative to the graph, and may not leave its folder. */
bool rn_nnef_has_file(rn_nnef_files *files, const char *name);
rn_bytes rn_nnef_file(rn_nnef_files *files, const char *name);

#endif
