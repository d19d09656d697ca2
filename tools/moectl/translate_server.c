/* All of nginx.conf around the moe_model block: the address, TLS, keys and locations. */
#include <arpa/inet.h>
#include <stdlib.h>

#include "tools/moectl/translate.h"

#define LLAMA_PORT 8080
#define LAST_PORT 65535
#define HOST_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789.-_"

static const char how_to_start[] =
    "# Start it in this file's folder, with a link to nginx's modules (here, the package's):\n"
    "#   ln -s /usr/lib/nginx/modules .\n"
    "#   /usr/sbin/nginx -p \"$PWD\" -c nginx.conf\n";

static const char temp_paths[] =
    "    # Otherwise nginx uses the system's folders, and as root changes their owner.\n"
    "    client_body_temp_path client_body_temp;\n"
    "    proxy_temp_path       proxy_temp;\n"
    "    fastcgi_temp_path     fastcgi_temp;\n"
    "    uwsgi_temp_path       uwsgi_temp;\n"
    "    scgi_temp_path        scgi_temp;\n"
    "\n";

typedef struct endpoint {
    const char *host;
    int port;
} endpoint;

/* docker's [HOST:]OUTSIDE:INSIDE[/tcp], if INSIDE is the server's port. */
static void follow_published(translation *t, endpoint *a)
{
    for (const option *o = t->options; o < t->options + t->option_count; o++) {
        char *text = o->topic == PUBLISHED_PORT ? format(t, "%s", o->value) : NULL;
        char *inside = text ? strrchr(text, ':') : NULL;
        if (!inside || strtol(inside + 1, NULL, 10) != a->port)
            continue;
        *inside = '\0';
        char *colon = strrchr(text, ':');
        const long port = strtol(colon ? colon + 1 : text, NULL, 10);
        a->host = colon ? format(t, "%.*s", (int)(colon - text), text) : "0.0.0.0";
        a->port = port > 0 && port <= LAST_PORT ? (int)port : a->port;
        return;
    }
}

/* The argument of `listen`, or NULL. */
static const char *listen_address(translation *t)
{
    const option *host = last(t, HOST);
    endpoint a = {host ? host->value : "127.0.0.1", LLAMA_PORT};
    if (moe_ends_with(a.host, ".sock"))
        return format(t, "unix:%s", path_of(t, host));
    if (read_number(t, PORT, &a.port) < 0)
        return NULL;
    if (a.port < 1 || a.port > LAST_PORT) {
        moe_fail(&t->err, MOE_E_INVALID, "%s: %d is not from 1 to %d", last(t, PORT)->name, a.port,
                 LAST_PORT);
        return NULL;
    }
    follow_published(t, &a);

    struct in6_addr parsed;
    const char *bare = a.host + (*a.host == '[');
    bare = format(t, "%.*s", (int)strcspn(bare, "]"), bare);
    if (inet_pton(AF_INET6, bare, &parsed) == 1)
        return format(t, "[%s]:%d", bare, a.port);
    if (*a.host && !a.host[strspn(a.host, HOST_LETTERS)])
        return format(t, "%s:%d", is(a.host, "localhost") ? "127.0.0.1" : a.host, a.port);
    moe_fail(&t->err, MOE_E_INVALID, "\"%.64s\" is not an address or a host's name", a.host);
    return NULL;
}

static bool is_local(const char *address)
{
    return moe_starts_with(address, "127.") || moe_starts_with(address, "[::1]") ||
           moe_starts_with(address, "unix:");
}

/* For the directives in which nginx would read "$" as a variable, and has no escape for it. */
static const char *literal_path(translation *t, const option *given, const char *ending)
{
    const char *path = format(t, "%s%s", path_of(t, given), ending);
    if (strchr(path, '$')) {
        moe_fail(&t->err, MOE_E_INVALID, "%s: nginx cannot take a \"$\" in this path", given->name);
        return NULL;
    }
    return quoted(t, path);
}

static int write_tls(translation *t, moe_buf *out)
{
    const option *certificate = last(t, CERTIFICATE), *key = last(t, CERTIFICATE_KEY);
    if (!certificate && !key)
        return 0;
    if (!certificate || !key)
        return moe_fail(&t->err, MOE_E_INVALID,
                        "TLS needs both --ssl-cert-file and --ssl-key-file");
    const char *certificate_path = literal_path(t, certificate, "");
    const char *key_path = literal_path(t, key, "");
    if (!certificate_path || !key_path)
        return -1;
    moe_buf_printf(out,
                   "        ssl_certificate %s;\n"
                   "        ssl_certificate_key %s;\n"
                   "        ssl_protocols TLSv1.2 TLSv1.3;\n",
                   certificate_path, key_path);
    return 0;
}

/* A configuration is readable by all, so no secret goes into it. */
static void write_keys(translation *t, const char *address, moe_buf *out)
{
    const option *key = last(t, API_KEY), *file = last(t, API_KEY_FILE);
    if (key)
        add_note(
            t, TO_DO, key->name,
            "secrets are left out. Write a line \"NAME SECRET\" for each into moe.keys, beside "
            "this file and with mode 600, or make new ones with \"moectl key NAME\"");
    if (file)
        add_note(t, TO_DO, file->name,
                 "copy that file to moe.keys, beside this file and with mode 600, and put a name "
                 "and a space before each secret");
    if (key || file)
        moe_buf_puts(out, "        moe_keys moe.keys;\n");
    if (is_local(address))
        return;
    if (!key && !file)
        add_note(t, TO_DO, address,
                 "anyone who reaches this address can use the model. Make a key with \"moectl key "
                 "NAME >> moe.keys\", and add \"moe_keys moe.keys;\" to the server");
    else if (!last(t, CERTIFICATE))
        add_note(t, TO_DO, address, "without TLS, keys cross the network in the clear");
}

static int write_locations(translation *t, moe_buf *out)
{
    const option *given = last(t, PREFIX), *files = last(t, STATIC_FILES);
    char *prefix = format(t, "%s", given ? given->value : "");
    while (moe_ends_with(prefix, "/"))
        prefix[strlen(prefix) - 1] = '\0';
    if (given && *prefix && (*prefix != '/' || prefix[strspn(prefix, HOST_LETTERS "/~")]))
        return moe_fail(&t->err, MOE_E_INVALID, "%s: \"%.64s\" is not a path such as /llm",
                        given->name, prefix);
    const char *folder = files ? literal_path(t, files, "/") : "";
    if (!folder || !quoted(t, prefix))
        return -1;

    /* llama-server answers both with and without /v1. */
    moe_buf_printf(out, "\n        location %s/%s { moe_pass %s; }\n", prefix, files ? "v1/" : "",
                   quoted(t, t->model_name));
    moe_buf_printf(out, "        location = %s/health { moe_health; }\n", prefix);
    moe_buf_printf(out, "        location = %s/v1/health { moe_health; }\n", prefix);
    moe_buf_printf(out, "        location %s/chat/ { moe_ui %s/v1/; }\n", prefix, prefix);
    if (!files) {
        /* The page's location would hide this route. */
        moe_buf_printf(out, "        location %s/chat/completions { moe_pass %s; }\n", prefix,
                       quoted(t, t->model_name));
        /* Relative, since a proxy or a tunnel may have another port. */
        moe_buf_printf(out,
                       "        location = %s/ { absolute_redirect off; return 302 %s/chat/; }\n",
                       prefix, prefix);
    }
    if (last(t, METRICS)) {
        moe_buf_printf(out, "        location = %s/metrics { moe_metrics; }\n", prefix);
        add_note(t, DIFFERENT, last(t, METRICS)->name,
                 "the names start with moe_, and with keys it needs one marked \"admin\"");
    }
    if (files) {
        moe_buf_printf(out, "        location %s/ { alias %s; }\n", prefix, folder);
        add_note(t, DIFFERENT, files->name, "the API is then under /v1/ alone");
    }
    return 0;
}

static int write_server(translation *t, moe_buf *out)
{
    const char *address = listen_address(t), *word = address ? quoted(t, address) : NULL;
    int seconds = 0;
    if (!word || read_number(t, TIMEOUT, &seconds) < 0)
        return -1;
    moe_buf_printf(out, "    server {\n        listen %s%s;\n", word,
                   last(t, CERTIFICATE) ? " ssl" : "");
    if (write_tls(t, out) < 0)
        return -1;
    write_keys(t, address, out);
    if (seconds > 0)
        moe_buf_printf(out, "        client_body_timeout %ds;\n        send_timeout %ds;\n",
                       seconds, seconds);
    else if (last(t, TIMEOUT))
        add_note(t, UNNEEDED, last(t, TIMEOUT)->name, "no timeout ends a reply that is being read");
    if (write_locations(t, out) < 0)
        return -1;
    moe_buf_puts(out, "    }\n");
    return 0;
}

int write_configuration(translation *t, moe_buf *out)
{
    const option *log = last(t, LOG_FILE), *cards = last(t, VISIBLE_CARDS);
    const char *log_path = quoted(t, log ? path_of(t, log) : "error.log");
    const char *visible =
        cards ? quoted(t, format(t, "CUDA_VISIBLE_DEVICES=%s", cards->value)) : "";
    if (!log_path || !visible)
        return -1;
    moe_buf_printf(out,
                   "%s\nload_module modules/ngx_http_moe_module.so;\n\n"
                   "worker_processes auto;\n"
                   "pid nginx.pid;\n"
                   "error_log %s notice;\n",
                   how_to_start, log_path);
    if (cards)
        moe_buf_printf(out, "env %s;\n", visible);
    moe_buf_printf(out, "\nevents { }\n\nhttp {\n%s    access_log access.log;\n\n", temp_paths);
    if (write_model(t, out) < 0)
        return -1;
    moe_buf_putc(out, '\n');
    if (write_server(t, out) < 0)
        return -1;
    moe_buf_puts(out, "}\n");
    return 0;
}
