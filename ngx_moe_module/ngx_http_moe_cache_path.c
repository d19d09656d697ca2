/*
 * The master readies the folder of "cache_path". nginx's own list of paths
 * would not do: it takes over any folder that it is given, even /tmp.
 */

#include "ngx_moe_module/ngx_http_moe.h"

#include <ngx_md5.h>


#define NGX_HTTP_MOE_FOLDER_NAME 64 /* bytes of the model's name */
#define NGX_HTTP_MOE_FOLDER_HASH 8


static ngx_err_t
ngx_http_moe_try_folder(const char *path)
{
    return faccessat(AT_FDCWD, path, W_OK | X_OK, AT_EACCESS) == -1 ? ngx_errno
                                                                    : 0;
}


/* Only being that user accounts for groups, ACLs and the folders above. */
static ngx_err_t
ngx_http_moe_try_as_worker(const char *path, ngx_core_conf_t *ccf)
{
    int       status;
    ngx_pid_t pid;

    if (geteuid() != 0) {
        return ngx_http_moe_try_folder(path);
    }

    pid = fork();

    if (pid == -1) {
        return ngx_errno;
    }

    if (pid == 0) {
        (void) initgroups(ccf->username, ccf->group);

        _exit(setgid(ccf->group) == -1 || setuid(ccf->user) == -1
                  ? ngx_errno
                  : ngx_http_moe_try_folder(path));
    }

    while (waitpid(pid, &status, 0) == -1) {

        /* with SIGCHLD ignored there is no answer; the engine will find out */

        if (ngx_errno != NGX_EINTR) {
            return 0;
        }
    }

    return WIFEXITED(status) ? WEXITSTATUS(status) : NGX_EINTR;
}


static ngx_uint_t
ngx_http_moe_is_empty(DIR *dir)
{
    struct dirent *entry;

    while ((entry = readdir(dir))) {
        if (ngx_strcmp(entry->d_name, ".") != 0
            && ngx_strcmp(entry->d_name, "..") != 0) {
            return 0;
        }
    }

    return 1;
}


/* The workers' user may have made a link, to have root give a folder away. */
static ngx_int_t
ngx_http_moe_hand_over(const char *path, ngx_core_conf_t *ccf)
{
    DIR      *dir;
    ngx_fd_t  fd;
    ngx_int_t rc;

    fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd == NGX_INVALID_FILE) {
        return NGX_DECLINED;
    }

    dir = fdopendir(fd);

    if (dir == NULL) {
        (void) ngx_close_file(fd);
        return NGX_DECLINED;
    }

    rc = ngx_http_moe_is_empty(dir) && fchown(fd, ccf->user, (gid_t) -1) == 0
                 && fchmod(fd, S_IRWXU) == 0
             ? NGX_OK
             : NGX_DECLINED;

    (void) closedir(dir);

    return rc;
}


static ngx_int_t
ngx_http_moe_ready_folder(ngx_cycle_t *cycle, ngx_http_moe_model_t *model,
                          const char *path)
{
    ngx_err_t        err;
    ngx_file_info_t  fi;
    ngx_core_conf_t *ccf;

    ccf = (ngx_core_conf_t *) ngx_get_conf(cycle->conf_ctx, ngx_core_module);

    if ((ngx_create_dir(path, S_IRWXU) == NGX_FILE_ERROR
         && ngx_errno != NGX_EEXIST)
        || ngx_file_info(path, &fi) == NGX_FILE_ERROR)
    {
        err = ngx_errno;

    } else {
        err = ngx_is_dir(&fi) ? 0 : NGX_ENOTDIR;
    }

    if (err) {
        return ngx_http_moe_reject(
            cycle->log, &model->origin,
            "moe model \"%V\": cache_path: cannot make the folder \"%s\": %s",
            &model->name, path, strerror(err));
    }

    err = ngx_http_moe_try_as_worker(path, ccf);

    if (err == NGX_EACCES && geteuid() == 0
        && ngx_http_moe_hand_over(path, ccf) == NGX_OK)
    {
        err = ngx_http_moe_try_as_worker(path, ccf);
    }

    if (err) {
        return ngx_http_moe_reject(
            cycle->log, &model->origin,
            "moe model \"%V\": cache_path: %s%s cannot write to \"%s\": %s; "
            "name a new folder in a place that this user can reach",
            &model->name, geteuid() ? "nginx's user" : "the user ",
            geteuid() ? "" : ccf->username, path, strerror(err));
    }

    return NGX_OK;
}


/* The name is for people to read; its hash keeps similar names apart. */
static char *
ngx_http_moe_name_folder(ngx_pool_t *pool, const char *path,
                         ngx_http_moe_engine_t *engine)
{
    ngx_str_t *name = &engine->model->name;

    size_t    i;
    u_char    c, digest[16], *folder, *p;
    ngx_md5_t md5;

    folder = ngx_pnalloc(
        pool, ngx_strlen(path) + NGX_HTTP_MOE_FOLDER_NAME + sizeof("/--")
                  + 2 * NGX_HTTP_MOE_FOLDER_HASH + NGX_INT32_LEN);
    if (folder == NULL) {
        return NULL;
    }

    p = ngx_sprintf(folder, "%s/", path);

    for (i = 0; i < ngx_min(name->len, NGX_HTTP_MOE_FOLDER_NAME); i++) {
        c = name->data[i];
        *p++ =
            (c < 0x80 && isalnum(c)) || (i && (c == '.' || c == '-')) ? c : '_';
    }

    ngx_md5_init(&md5);
    ngx_md5_update(&md5, name->data, name->len);
    ngx_md5_final(digest, &md5);

    *p++ = '-';
    p = ngx_hex_dump(p, digest, NGX_HTTP_MOE_FOLDER_HASH);
    (void) ngx_sprintf(p, "-%d%Z", engine->index);

    return (char *) folder;
}


ngx_int_t
ngx_http_moe_cache_path_init(ngx_cycle_t *cycle, ngx_http_moe_model_t *model)
{
    ngx_uint_t             i;
    const char            *path;
    ngx_http_moe_engine_t *engine;

    path = moe_settings_cache_path(model->settings);
    if (path == NULL) {
        return NGX_OK;
    }

    for (i = 0; i < model->nengines; i++) {
        engine = &model->engines[i];

        engine->cache_folder =
            ngx_http_moe_name_folder(cycle->pool, path, engine);
        if (engine->cache_folder == NULL) {
            return NGX_ERROR;
        }
    }

    return ngx_http_moe_ready_folder(cycle, model, path);
}
