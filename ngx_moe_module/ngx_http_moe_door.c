/*
 * A door is a socket pair that carries the sockets of new jobs to an engine.
 * The master keeps it for as long as any configuration has that engine, and
 * with it what one engine hands down to the next.
 */

#include "ngx_moe_module/ngx_http_moe.h"


/* A message of one byte and one socket. */
typedef struct {
    struct msghdr msg;
    struct iovec  iov;
    char          byte;

    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(ngx_socket_t))];
} ngx_http_moe_parcel_t;


static ngx_queue_t ngx_http_moe_doors = { &ngx_http_moe_doors,
                                          &ngx_http_moe_doors };


static void
ngx_http_moe_door_close(ngx_fd_t *fd)
{
    if (*fd != NGX_INVALID_FILE) {
        (void) ngx_close_file(*fd);
        *fd = NGX_INVALID_FILE;
    }
}


static void
ngx_http_moe_door_free(ngx_http_moe_door_t *door)
{
    ngx_http_moe_door_close(&door->outside);
    ngx_http_moe_door_close(&door->inside);
    ngx_http_moe_door_close(&door->lock);
    ngx_http_moe_door_close(&door->cache);

    if (door->homes.addr) {
        door->homes.log = ngx_cycle->log;
        ngx_shm_free(&door->homes);
    }

    ngx_free(door);
}


static ngx_http_moe_door_t *
ngx_http_moe_door_create(ngx_str_t *key, ngx_uint_t index, ngx_log_t *log)
{
    ngx_socket_t         pair[2];
    ngx_http_moe_door_t *door;

    door = ngx_calloc(sizeof(ngx_http_moe_door_t) + key->len, log);
    if (door == NULL) {
        return NULL;
    }

    door->outside = NGX_INVALID_FILE;
    door->inside = NGX_INVALID_FILE;
    door->lock = memfd_create("moe engine lock", MFD_CLOEXEC);
    door->cache = memfd_create("moe saved prompts", MFD_CLOEXEC);

    if (door->lock == NGX_INVALID_FILE || door->cache == NGX_INVALID_FILE
        || (index == 0 && ngx_http_moe_homes_create(door, log) != NGX_OK)
        || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0,
                      pair)
               == -1)
    {
        ngx_log_error(NGX_LOG_EMERG, log, ngx_errno,
                      "could not make a door for moe model \"%V\"", key);

        ngx_http_moe_door_free(door);
        return NULL;
    }

    door->outside = pair[0];
    door->inside = pair[1];
    door->index = index;
    door->refs = 1;
    door->key.len = key->len;
    door->key.data = (u_char *) &door[1];
    ngx_memcpy(door->key.data, key->data, key->len);

    ngx_queue_insert_tail(&ngx_http_moe_doors, &door->queue);

    return door;
}


ngx_http_moe_door_t *
ngx_http_moe_door_get(ngx_str_t *key, ngx_uint_t index, ngx_log_t *log)
{
    ngx_queue_t         *q;
    ngx_http_moe_door_t *door;

    for (q = ngx_queue_head(&ngx_http_moe_doors);
         q != ngx_queue_sentinel(&ngx_http_moe_doors); q = ngx_queue_next(q))
    {
        door = ngx_queue_data(q, ngx_http_moe_door_t, queue);

        if (door->index == index
            && ngx_memn2cmp(door->key.data, key->data, door->key.len, key->len)
                   == 0)
        {
            door->refs++;
            return door;
        }
    }

    return ngx_http_moe_door_create(key, index, log);
}


void
ngx_http_moe_door_release(ngx_http_moe_door_t *door)
{
    if (--door->refs) {
        return;
    }

    ngx_queue_remove(&door->queue);
    ngx_http_moe_door_free(door);
}


/* An old worker can stay for days, and would keep a removed model's memory. */
void
ngx_http_moe_door_drop_caches(ngx_http_moe_door_t *own)
{
    ngx_queue_t         *q;
    ngx_http_moe_door_t *door;

    for (q = ngx_queue_head(&ngx_http_moe_doors);
         q != ngx_queue_sentinel(&ngx_http_moe_doors); q = ngx_queue_next(q))
    {
        door = ngx_queue_data(q, ngx_http_moe_door_t, queue);

        if (door != own) {
            ngx_http_moe_door_close(&door->cache);
        }
    }
}


static void
ngx_http_moe_wrap(ngx_http_moe_parcel_t *parcel)
{
    ngx_memzero(parcel, sizeof(ngx_http_moe_parcel_t));

    parcel->iov.iov_base = &parcel->byte;
    parcel->iov.iov_len = 1;

    parcel->msg.msg_iov = &parcel->iov;
    parcel->msg.msg_iovlen = 1;
    parcel->msg.msg_control = parcel->control;
    parcel->msg.msg_controllen = sizeof(parcel->control);
}


ngx_int_t
ngx_http_moe_door_send(ngx_http_moe_door_t *door, ngx_socket_t s,
                       ngx_log_t *log)
{
    struct cmsghdr       *cmsg;
    ngx_http_moe_parcel_t parcel;

    ngx_http_moe_wrap(&parcel);

    cmsg = CMSG_FIRSTHDR(&parcel.msg);
    cmsg->cmsg_level = SOL_SOCKET;
    cmsg->cmsg_type = SCM_RIGHTS;
    cmsg->cmsg_len = CMSG_LEN(sizeof(s));
    ngx_memcpy(CMSG_DATA(cmsg), &s, sizeof(s));

    if (sendmsg(door->outside, &parcel.msg, MSG_NOSIGNAL) != -1) {
        return NGX_OK;
    }

    if (ngx_errno == NGX_EAGAIN || ngx_errno == ETOOMANYREFS) {
        return NGX_AGAIN;
    }

    ngx_log_error(NGX_LOG_ALERT, log, ngx_errno, "sendmsg() failed");

    return NGX_ERROR;
}


ngx_int_t
ngx_http_moe_door_receive(ngx_http_moe_door_t *door, ngx_socket_t *s,
                          ngx_log_t *log)
{
    struct cmsghdr       *cmsg;
    ngx_http_moe_parcel_t parcel;

    ngx_http_moe_wrap(&parcel);

    if (recvmsg(door->inside, &parcel.msg, MSG_CMSG_CLOEXEC) == -1) {
        if (ngx_errno == NGX_EAGAIN) {
            return NGX_AGAIN;
        }

        ngx_log_error(NGX_LOG_ALERT, log, ngx_errno, "recvmsg() failed");
        return NGX_ERROR;
    }

    cmsg = CMSG_FIRSTHDR(&parcel.msg);

    if (cmsg == NULL || cmsg->cmsg_len < CMSG_LEN(sizeof(*s))) {
        ngx_log_error(NGX_LOG_ALERT, log, NGX_EMFILE,
                      "moe engine could not take a request");
        return NGX_DECLINED;
    }

    ngx_memcpy(s, CMSG_DATA(cmsg), sizeof(*s));

    return NGX_OK;
}


/*
 * A record lock belongs to a process and ends with it, however that ends.
 * flock() would not do: all workers share the one open file.
 */
static ngx_err_t
ngx_http_moe_door_lock(ngx_http_moe_door_t *door, ngx_http_moe_role_e role,
                       short type)
{
    struct flock fl = { .l_type = type, .l_start = role, .l_len = 1 };

    return fcntl(door->lock, F_SETLK, &fl) == -1 ? ngx_errno : 0;
}


ngx_int_t
ngx_http_moe_door_take(ngx_http_moe_door_t *door, ngx_log_t *log)
{
    ngx_err_t err;

    err = ngx_http_moe_door_lock(door, NGX_HTTP_MOE_ATTENDANT, F_WRLCK);

    if (err == 0) {
        ngx_http_moe_door_part(door, NGX_HTTP_MOE_HEIR);
        return NGX_OK;
    }

    if (err == NGX_EAGAIN || err == NGX_EACCES) {
        return NGX_AGAIN;
    }

    ngx_log_error(NGX_LOG_ALERT, log, err, ngx_trylock_fd_n " failed");

    return NGX_ERROR;
}


void
ngx_http_moe_door_join(ngx_http_moe_door_t *door, ngx_http_moe_role_e role)
{
    (void) ngx_http_moe_door_lock(door, role, F_RDLCK);
}


void
ngx_http_moe_door_part(ngx_http_moe_door_t *door, ngx_http_moe_role_e role)
{
    (void) ngx_http_moe_door_lock(door, role, F_UNLCK);
}


ngx_uint_t
ngx_http_moe_door_has(ngx_http_moe_door_t *door, ngx_http_moe_role_e role)
{
    struct flock fl = { .l_type = F_WRLCK, .l_start = role, .l_len = 1 };

    return fcntl(door->lock, F_GETLK, &fl) == -1 || fl.l_type != F_UNLCK;
}


ngx_uint_t
ngx_http_moe_door_attended(ngx_http_moe_door_t *door)
{
    return ngx_http_moe_door_has(door, NGX_HTTP_MOE_ATTENDANT);
}


/* A job that waits in the door is one byte. */
ngx_uint_t
ngx_http_moe_door_jobs(ngx_http_moe_door_t *door)
{
    int n;

    return ioctl(door->inside, FIONREAD, &n) == -1 ? 0 : (ngx_uint_t) n;
}
