/* The files of the page, which are compiled into the module. */

#ifndef NGX_HTTP_MOE_UI_H
#define NGX_HTTP_MOE_UI_H


#include "ngx_moe_module/ngx_http_moe.h"


typedef struct {
    ngx_str_t     name;
    ngx_str_t     type;
    const u_char *start;
    const u_char *end;
} ngx_http_moe_ui_file_t;


/* Ends with an empty name. */
extern const ngx_http_moe_ui_file_t ngx_http_moe_ui_files[];


#endif /* NGX_HTTP_MOE_UI_H */
