/* Preloaded, this answers for OpenAFS's kernel module, which no test may load. A PAG is a session
 * keyring, as it is in the module, and the token is a key in it. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/fcntl.h>
#include <linux/keyctl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { AFS_SYSCALL = 0x40084301, SET_PAG = 21, GET_TOKENS = 0x4307, SET_TOKENS = 0x4308 };

struct afs_call {
    long fourth;
    struct { char *in, *out; short in_size, out_size; } *buffers;
    long operation, first, number;
};

int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    if (strcmp(path, "/proc/fs/openafs/afs_ioctl") == 0) path = "/dev/null";
    return (int)syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

int open64(const char *path, int flags, ...) __attribute__((alias("open")));

static long answer(const struct afs_call *call) {
    const long pag = KEY_SPEC_SESSION_KEYRING;
    if (call->number == SET_PAG) {
        if (syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, NULL) < 0) return -1;
        /* The mark shows that the module was asked. */
        return syscall(SYS_add_key, "user", "pag", "-", 1L, pag);
    }
    const char *in = call->buffers->in;
    long in_size = call->buffers->in_size, operation = call->operation & 0xffff;
    if (operation == SET_TOKENS) return syscall(SYS_add_key, "user", "token", in, in_size, pag);

    long token = syscall(SYS_keyctl, KEYCTL_SEARCH, pag, "user", "token", 0L);
    int wants_a_second = in_size == 4 && memcmp(in, "\0\0\0", 4) != 0;
    if (operation != GET_TOKENS || token < 0 || wants_a_second) {
        errno = EDOM;
        return -1;
    }
    return syscall(SYS_keyctl, KEYCTL_READ, token, call->buffers->out, (long)call->buffers->out_size);
}

int ioctl(int fd, unsigned long request, void *argument) {
    if ((unsigned)request != AFS_SYSCALL) return (int)syscall(SYS_ioctl, fd, request, argument);
    return answer(argument) < 0 ? -1 : 0;
}
