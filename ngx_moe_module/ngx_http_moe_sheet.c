/* Bodies of any length that the module prints by itself. */

#include "ngx_moe_module/ngx_http_moe_monitor.h"


ngx_int_t
ngx_http_moe_sheet_open(ngx_http_moe_sheet_t *sheet)
{
    sheet->status = NGX_HTTP_OK;
    sheet->failed = 0;
    sheet->out = open_memstream(&sheet->text.data, &sheet->text.size);

    return sheet->out ? NGX_OK : NGX_ERROR;
}


/* The length of the printable UTF-8 character at `p`, or 0. */
static size_t
ngx_http_moe_sheet_character(u_char *p, size_t rest)
{
    u_char  *next = p;
    uint32_t c;

    if (*p < 0x80) {
        return *p >= ' ';
    }

    if (*p > 0xf4) {
        return 0;
    }

    c = ngx_utf8_decode(&next, rest);

    return c > 0x10ffff || (c >= 0xd800 && c <= 0xdfff) ? 0 : next - p;
}


/*
 * One byte that is not UTF-8 would spoil a whole scrape. Spelling it out keeps
 * different names apart, which U+FFFD would not.
 */
void
ngx_http_moe_sheet_name(FILE *out, const char *before, ngx_str_t *name)
{
    size_t  n;
    u_char *p, *last = name->data + name->len;

    fprintf(out, "%s\"", before);

    for (p = name->data; p < last; p += n) {
        n = ngx_http_moe_sheet_character(p, last - p);

        if (n == 0) {
            fprintf(out, "\\\\x%02X", *p);
            n = 1;

        } else {
            fprintf(out, "%s%.*s", *p == '"' || *p == '\\' ? "\\" : "", (int) n,
                    p);
        }
    }

    fputc('"', out);
}


ngx_int_t
ngx_http_moe_sheet_send(ngx_http_moe_sheet_t *sheet, ngx_http_request_t *r,
                        ngx_str_t *type)
{
    ngx_str_t body;

    sheet->failed |= ferror(sheet->out) != 0;
    sheet->failed |= fclose(sheet->out) != 0;

    if (ngx_http_moe_keep_text(r, sheet->text, &body) != NGX_OK || sheet->failed
        || ngx_http_moe_add_header(r, "Cache-Control", "no-store") != NGX_OK)
    {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    return ngx_http_moe_send_body(r, sheet->status, type, &body);
}
