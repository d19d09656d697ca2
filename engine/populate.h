/* Reading mapped files into memory without the SIGBUS that touching a truncated one would raise. */
#ifndef MOE_POPULATE_H
#define MOE_POPULATE_H

#include <stddef.h>

/* `data` starts a page. Both return 0 or an errno value, which is EFAULT past the file's end. */
int moe_populate(const void *data, size_t size);

/* What moe_populate() falls back on before Linux 5.14. */
int moe_populate_by_pipe(const void *data, size_t size);

#endif
