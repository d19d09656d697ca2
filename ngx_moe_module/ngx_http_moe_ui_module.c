/* moe_ui: serves the chat and status page. It holds no secret, so no key. */

#include "ngx_moe_module/ngx_http_moe_ui.h"


/* Nothing but the page's own files runs, and nothing leaves its origin. */
#define NGX_HTTP_MOE_UI_POLICY                                                 \
    "default-src 'none'; script-src 'self'; style-src 'self'; "                \
    "img-src 'self' data:; connect-src 'self'; base-uri 'none'; "              \
    "form-action 'none'; frame-ancestors 'none'; "                             \
    "require-trusted-types-for 'script'; trusted-types 'none'"

#define NGX_HTTP_MOE_UI_CONFIG "export const API = \"%V/\";\n"


typedef struct {
    ngx_str_t              root;   /* the location, without its last slash */
    ngx_http_moe_ui_file_t config; /* tells the page its API_PREFIX */
} ngx_http_moe_ui_loc_conf_t;


static void *ngx_http_moe_ui_create_loc_conf(ngx_conf_t *cf);
static char *ngx_http_moe_ui_merge_loc_conf(ngx_conf_t *cf, void *parent,
                                            void *child);
static char *ngx_http_moe_ui(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);


static ngx_command_t ngx_http_moe_ui_commands[] = {

    { .name = ngx_string("moe_ui"),
      .type = NGX_HTTP_LOC_CONF | NGX_CONF_TAKE1,
      .set = ngx_http_moe_ui,
      .conf = NGX_HTTP_LOC_CONF_OFFSET },

    ngx_null_command
};


static ngx_http_module_t ngx_http_moe_ui_module_ctx = {
    .create_loc_conf = ngx_http_moe_ui_create_loc_conf,
    .merge_loc_conf = ngx_http_moe_ui_merge_loc_conf,
};


ngx_module_t ngx_http_moe_ui_module = {
    NGX_MODULE_V1,
    .ctx = &ngx_http_moe_ui_module_ctx,
    .commands = ngx_http_moe_ui_commands,
    .type = NGX_HTTP_MODULE,
};


static const char *const ngx_http_moe_ui_headers[][2] = {
    { "Content-Security-Policy", NGX_HTTP_MOE_UI_POLICY },
    { "X-Content-Type-Options", "nosniff" },
    { "Referrer-Policy", "no-referrer" },

    /* so that an upgrade never leaves a browser with files of two versions */
    { "Cache-Control", "no-cache" },

    { NULL, NULL }
};


static ngx_uint_t
ngx_http_moe_ui_is(const ngx_http_moe_ui_file_t *file, ngx_str_t *name)
{
    return file->name.len == name->len
           && ngx_memcmp(file->name.data, name->data, name->len) == 0;
}


static const ngx_http_moe_ui_file_t *
ngx_http_moe_ui_find(ngx_http_moe_ui_loc_conf_t *ulcf, ngx_str_t name)
{
    const ngx_http_moe_ui_file_t *file;

    if (name.len == 0) {
        ngx_str_set(&name, "index.html");
    }

    for (file = ngx_http_moe_ui_files; file->name.len; file++) {
        if (ngx_http_moe_ui_is(file, &name)) {
            return file;
        }
    }

    return ngx_http_moe_ui_is(&ulcf->config, &name) ? &ulcf->config : NULL;
}


/* The files name each other relative to a folder. */
static ngx_int_t
ngx_http_moe_ui_redirect(ngx_http_request_t *r)
{
    u_char *name, *last, *location, *p;

    last = r->uri.data + r->uri.len;

    for (name = last; name > r->uri.data && name[-1] != '/'; name--) {
        /* void */
    }

    location = ngx_pnalloc(r->pool, 3 * (last - name) + sizeof(".//"));
    if (location == NULL) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    /* relative, so that it holds behind a proxy too */

    p = ngx_sprintf(location, "./");
    p = (u_char *) ngx_escape_uri(p, name, last - name, NGX_ESCAPE_URI);
    (void) ngx_sprintf(p, "/%Z");

    if (ngx_http_moe_add_header(r, "Location", (char *) location) != NGX_OK) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    return NGX_HTTP_MOVED_PERMANENTLY;
}


static ngx_int_t
ngx_http_moe_ui_set_etag(ngx_http_request_t *r, ngx_str_t *body)
{
    u_char          *tag, *last;
    ngx_table_elt_t *h;

    tag = ngx_pnalloc(r->pool, sizeof("\"ffffffff-\"") + NGX_SIZE_T_LEN);
    if (tag == NULL) {
        return NGX_ERROR;
    }

    h = ngx_list_push(&r->headers_out.headers);
    if (h == NULL) {
        return NGX_ERROR;
    }

    last = ngx_sprintf(tag, "\"%08xD-%xz\"",
                       ngx_crc32_long(body->data, body->len), body->len);

    *h = (ngx_table_elt_t){
        .hash = 1,
        .key = ngx_string("ETag"),
        .value = { last - tag, tag },
    };

    r->headers_out.etag = h;

    return NGX_OK;
}


static ngx_int_t
ngx_http_moe_ui_send(ngx_http_request_t *r, const ngx_http_moe_ui_file_t *file)
{
    ngx_str_t                type = file->type;
    ngx_uint_t               i;
    ngx_http_complex_value_t cv = {
        .value = { file->end - file->start, (u_char *) file->start },
    };

    for (i = 0; ngx_http_moe_ui_headers[i][0]; i++) {
        if (ngx_http_moe_add_header(r, ngx_http_moe_ui_headers[i][0],
                                    ngx_http_moe_ui_headers[i][1])
            != NGX_OK)
        {
            return NGX_HTTP_INTERNAL_SERVER_ERROR;
        }
    }

    if (ngx_http_moe_ui_set_etag(r, &cv.value) != NGX_OK) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    ngx_str_set(&r->headers_out.charset, "utf-8");

    return ngx_http_send_response(r, NGX_HTTP_OK, &type, &cv);
}


static ngx_int_t
ngx_http_moe_ui_handler(ngx_http_request_t *r)
{
    ngx_str_t                     name;
    ngx_http_moe_ui_loc_conf_t   *ulcf;
    const ngx_http_moe_ui_file_t *file;

    ulcf = ngx_http_get_module_loc_conf(r, ngx_http_moe_ui_module);

    /* "rewrite ... break" can bring any path here */

    if (r->uri.len < ulcf->root.len
        || ngx_memcmp(r->uri.data, ulcf->root.data, ulcf->root.len) != 0)
    {
        return NGX_HTTP_NOT_FOUND;
    }

    file = NULL;

    if (r->uri.len > ulcf->root.len) {
        name.data = r->uri.data + ulcf->root.len + 1;
        name.len = r->uri.len - ulcf->root.len - 1;

        file = ngx_http_moe_ui_find(ulcf, name);

        if (file == NULL || r->uri.data[ulcf->root.len] != '/') {
            return NGX_HTTP_NOT_FOUND;
        }
    }

    if (!(r->method & (NGX_HTTP_GET | NGX_HTTP_HEAD))) {
        return ngx_http_moe_add_header(r, "Allow", "GET, HEAD") == NGX_OK
                   ? NGX_HTTP_NOT_ALLOWED
                   : NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    return file ? ngx_http_moe_ui_send(r, file) : ngx_http_moe_ui_redirect(r);
}


static void *
ngx_http_moe_ui_create_loc_conf(ngx_conf_t *cf)
{
    return ngx_pcalloc(cf->pool, sizeof(ngx_http_moe_ui_loc_conf_t));
}


static char *
ngx_http_moe_ui_merge_loc_conf(ngx_conf_t *cf, void *parent, void *child)
{
    ngx_http_moe_ui_loc_conf_t *prev = parent;
    ngx_http_moe_ui_loc_conf_t *conf = child;

    ngx_http_core_loc_conf_t *clcf;

    clcf = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);

    /* "if" and "limit_except" blocks belong to the location around them */

    if (clcf->noname && prev->config.start) {
        *conf = *prev;

        if (clcf->lmt_excpt && clcf->handler == NULL) {
            clcf->handler = ngx_http_moe_ui_handler;
        }
    }

    return NGX_CONF_OK;
}


/* What passes needs no escaping in a script, a URL or a client's settings. */
static const char *
ngx_http_moe_ui_prefix_fault(ngx_str_t *prefix)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyz0123456789"
                                  "ABCDEFGHIJKLMNOPQRSTUVWXYZ/-._~%+:@";

    char *text = (char *) prefix->data;

    if (text[0] != '/' || text[1] == '/') {
        return "it must be a path on this server, such as \"/v1/\"";
    }

    if (strspn(text, allowed) != prefix->len) {
        return "it takes no variables, and only ASCII letters, digits and "
               "\"/-._~%+:@\"";
    }

    return NULL;
}


static ngx_str_t
ngx_http_moe_ui_trim(ngx_str_t path)
{
    if (path.data[path.len - 1] == '/') {
        path.len--;
    }

    return path;
}


static char *
ngx_http_moe_ui(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_moe_ui_loc_conf_t *ulcf = conf;

    u_char                   *script;
    ngx_str_t                *value, prefix;
    ngx_uint_t                is_prefix;
    const char               *fault;
    ngx_http_core_loc_conf_t *clcf;

    clcf = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);
    value = cf->args->elts;

    if (ulcf->config.start) {
        return "is duplicate";
    }

    if (clcf->handler) {
        return "needs a location of its own";
    }

    is_prefix = !clcf->exact_match && clcf->name.data[0] == '/';

#if (NGX_PCRE)
    is_prefix = is_prefix && clcf->regex == NULL;
#endif

    if (!is_prefix) {
        return "needs a prefix location, such as \"location /chat/\", since "
               "the page has several files";
    }

    fault = ngx_http_moe_ui_prefix_fault(&value[1]);

    if (fault) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                           "invalid API prefix \"%V\": %s", &value[1], fault);
        return NGX_CONF_ERROR;
    }

    prefix = ngx_http_moe_ui_trim(value[1]);

    script = ngx_pnalloc(cf->pool, sizeof(NGX_HTTP_MOE_UI_CONFIG) + prefix.len);
    if (script == NULL) {
        return NGX_CONF_ERROR;
    }

    ulcf->config = (ngx_http_moe_ui_file_t){
        .name = ngx_string("config.js"),
        .type = ngx_string("text/javascript"),
        .start = script,
        .end = ngx_sprintf(script, NGX_HTTP_MOE_UI_CONFIG, &prefix),
    };

    ulcf->root = ngx_http_moe_ui_trim(clcf->name);

    clcf->handler = ngx_http_moe_ui_handler;
    clcf->auto_redirect = ulcf->root.len < clcf->name.len;

    return NGX_CONF_OK;
}
