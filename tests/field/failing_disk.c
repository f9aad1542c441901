/* Preloaded into a daemon. While the file $FAILING_DISK holds "write TEXT" or "sync TEXT", those calls fail for every
 * file with TEXT in its path. With "change TEXT" they all do, and no such file can be removed. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int read_order(char order[256]) {
    int before = errno, file = open(getenv("FAILING_DISK"), O_RDONLY | O_CLOEXEC);
    errno = before;
    if (file < 0) return 0;
    ssize_t length = read(file, order, 255);
    close(file);
    return length > 0;
}

static int matches(const char *order, const char *call, const char *path, int error) {
    if (strncmp(order, call, strlen(call)) || !strstr(path, order + strlen(call))) return 0;
    errno = error;
    return 1;
}

static int fails(const char *call, int descriptor, int error) {
    char order[256] = "", link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (!read_order(order) || readlink(link, path, sizeof path - 1) < 0) return 0;
    return matches(order, call, path, error) || matches(order, "change ", path, EROFS);
}

int unlink(const char *path) {
    char order[256] = "";
    return read_order(order) && matches(order, "change ", path, EROFS) ? -1 : syscall(SYS_unlinkat, AT_FDCWD, path, 0);
}

ssize_t write(int descriptor, const void *data, size_t size) {
    return fails("write ", descriptor, ENOSPC) ? -1 : syscall(SYS_write, descriptor, data, size);
}

ssize_t pwrite64(int descriptor, const void *data, size_t size, off64_t at) {
    return fails("write ", descriptor, ENOSPC) ? -1 : syscall(SYS_pwrite64, descriptor, data, size, at);
}

int fsync(int descriptor) { return fails("sync ", descriptor, EIO) ? -1 : syscall(SYS_fsync, descriptor); }

int fdatasync(int descriptor) { return fails("sync ", descriptor, EIO) ? -1 : syscall(SYS_fdatasync, descriptor); }
