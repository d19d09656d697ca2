/*
 * Remembers which engine each conversation last went to, in memory that all
 * workers share and that outlives reloads. An entry is one word, a hash with
 * the engine's number in its low bits, so it needs no lock. It is only a hint:
 * another conversation may take its slot, and any value is harmless.
 */

#include "ngx_moe_module/ngx_http_moe.h"


#define NGX_HTTP_MOE_HOMES     32768
#define NGX_HTTP_MOE_HOMES_EXT ".homes"


typedef _Atomic uint64_t ngx_http_moe_home_t;


ngx_int_t
ngx_http_moe_homes_create(ngx_http_moe_door_t *door, ngx_log_t *log)
{
    ngx_shm_t shm = { .size = NGX_HTTP_MOE_HOMES * sizeof(ngx_http_moe_home_t),
                      .log = log };

    if (ngx_shm_alloc(&shm) != NGX_OK) {
        return NGX_ERROR;
    }

    door->homes = shm;

    return NGX_OK;
}


static ngx_http_moe_home_t *
ngx_http_moe_homes(ngx_http_moe_model_t *model)
{
    return (ngx_http_moe_home_t *) model->engines[0].door->homes.addr;
}


static ngx_http_moe_home_t *
ngx_http_moe_slot(ngx_http_moe_model_t *model, uint64_t hash)
{
    return ngx_http_moe_homes(model)
           + hash / MOE_MAX_ENGINES % NGX_HTTP_MOE_HOMES;
}


ngx_http_moe_engine_t *
ngx_http_moe_home_of(ngx_http_moe_model_t *model, uint64_t conversation)
{
    uint64_t home = atomic_load(ngx_http_moe_slot(model, conversation));

    if (conversation == 0
        || home / MOE_MAX_ENGINES != conversation / MOE_MAX_ENGINES
        || home % MOE_MAX_ENGINES >= model->nengines)
    {
        return NULL;
    }

    return &model->engines[home % MOE_MAX_ENGINES];
}


void
ngx_http_moe_set_home(ngx_http_moe_engine_t *engine, uint64_t conversation)
{
    if (conversation) {
        atomic_store(ngx_http_moe_slot(engine->model, conversation),
                     conversation - conversation % MOE_MAX_ENGINES
                         + engine->index);
    }
}


/* The first engine keeps the file, beside its folder. */
static FILE *
ngx_http_moe_homes_open(ngx_http_moe_engine_t *engine, ngx_uint_t create)
{
    FILE    *file;
    u_char   path[NGX_MAX_PATH], *last;
    ngx_fd_t fd;

    if (engine->index || engine->cache_folder == NULL) {
        return NULL;
    }

    last = ngx_snprintf(path, sizeof(path), "%s" NGX_HTTP_MOE_HOMES_EXT "%Z",
                        engine->cache_folder);

    if (last[-1] != '\0') {
        return NULL;
    }

    /* others may be able to put a link or a pipe there */

    if (create) {
        (void) ngx_delete_file(path);
    }

    fd = open((char *) path,
              (create ? O_WRONLY | O_CREAT | O_EXCL : O_RDONLY) | O_NOFOLLOW
                  | O_NONBLOCK | O_CLOEXEC,
              NGX_FILE_OWNER_ACCESS);

    if (fd == NGX_INVALID_FILE) {
        return NULL;
    }

    file = fdopen(fd, create ? "w" : "r");

    if (file == NULL) {
        (void) ngx_close_file(fd);
    }

    return file;
}


void
ngx_http_moe_homes_load(ngx_http_moe_engine_t *engine)
{
    FILE      *file;
    uint64_t   home, vacant;
    ngx_uint_t i;

    file = ngx_http_moe_homes_open(engine, 0);
    if (file == NULL) {
        return;
    }

    for (i = 0;
         i < NGX_HTTP_MOE_HOMES && fread(&home, sizeof(home), 1, file) == 1;
         i++)
    {
        /* after a reload or a crash, what is in memory is newer */

        vacant = 0;

        (void) atomic_compare_exchange_strong(
            ngx_http_moe_slot(engine->model, home), &vacant, home);
    }

    (void) fclose(file);
}


void
ngx_http_moe_homes_save(ngx_http_moe_engine_t *engine)
{
    FILE      *file;
    uint64_t   home;
    ngx_uint_t i;

    file =
        engine->model->nengines > 1 ? ngx_http_moe_homes_open(engine, 1) : NULL;
    if (file == NULL) {
        return;
    }

    for (i = 0; i < NGX_HTTP_MOE_HOMES; i++) {
        home = atomic_load(&ngx_http_moe_homes(engine->model)[i]);

        if (home) {
            (void) fwrite(&home, sizeof(home), 1, file);
        }
    }

    (void) fclose(file);
}
