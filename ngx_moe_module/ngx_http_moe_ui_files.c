/* The assembler reads ui/ as it is, so the page needs no build step. */

#include "ngx_moe_module/ngx_http_moe_ui.h"


/* clang-format off */

#define NGX_HTTP_MOE_UI_FILES(X)                                               \
    X(index, html, "text/html")                                                \
    X(icon, svg, "image/svg+xml")                                              \
    X(base, css, "text/css")                                                   \
    X(chat, css, "text/css")                                                   \
    X(status, css, "text/css")                                                 \
    X(api, js, "text/javascript")                                              \
    X(chat, js, "text/javascript")                                             \
    X(chats, js, "text/javascript")                                            \
    X(clients, js, "text/javascript")                                          \
    X(dom, js, "text/javascript")                                              \
    X(format, js, "text/javascript")                                           \
    X(history, js, "text/javascript")                                          \
    X(images, js, "text/javascript")                                           \
    X(inline, js, "text/javascript")                                           \
    X(key, js, "text/javascript")                                              \
    X(lines, js, "text/javascript")                                            \
    X(main, js, "text/javascript")                                             \
    X(markdown, js, "text/javascript")                                         \
    X(memory, js, "text/javascript")                                           \
    X(message, js, "text/javascript")                                          \
    X(monitor, js, "text/javascript")                                          \
    X(plot, js, "text/javascript")                                             \
    X(reply, js, "text/javascript")                                            \
    X(shelf, js, "text/javascript")                                            \
    X(status, js, "text/javascript")                                           \
    X(theme, js, "text/javascript")                                            \
    X(usage, js, "text/javascript")                                            \
    X(verbatim, js, "text/javascript")


/* Global, since link-time optimization may part the table from the bytes. */
#define NGX_HTTP_MOE_UI_LABEL(name)                                            \
    ".globl ngx_http_moe_ui_" name "\n"                                        \
    ".hidden ngx_http_moe_ui_" name "\n"                                       \
    "ngx_http_moe_ui_" name ":\n"

#define NGX_HTTP_MOE_UI_EMBED(stem, ext, type)                                 \
    __asm__(".pushsection .rodata\n"                                           \
            NGX_HTTP_MOE_UI_LABEL(#stem "_" #ext)                              \
            ".incbin \"" NGX_HTTP_MOE_UI_PATH "/" #stem "." #ext "\"\n"        \
            NGX_HTTP_MOE_UI_LABEL(#stem "_" #ext "_end")                       \
            ".popsection\n");                                                  \
    extern const u_char ngx_http_moe_ui_##stem##_##ext[];                      \
    extern const u_char ngx_http_moe_ui_##stem##_##ext##_end[];

#define NGX_HTTP_MOE_UI_ENTRY(stem, ext, type)                                 \
    { ngx_string(#stem "." #ext), ngx_string(type),                            \
      ngx_http_moe_ui_##stem##_##ext, ngx_http_moe_ui_##stem##_##ext##_end },


NGX_HTTP_MOE_UI_FILES(NGX_HTTP_MOE_UI_EMBED)


const ngx_http_moe_ui_file_t ngx_http_moe_ui_files[] = {
    NGX_HTTP_MOE_UI_FILES(NGX_HTTP_MOE_UI_ENTRY)
    { ngx_null_string, ngx_null_string, NULL, NULL }
};

/* clang-format on */
