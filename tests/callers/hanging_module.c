/* A name service whose server is down: each lookup of a user says so in /tmp/begun, and never returns. */
#include <fcntl.h>
#include <nss.h>
#include <pwd.h>
#include <unistd.h>

enum nss_status _nss_hanging_getpwnam_r(const char *name, struct passwd *user, char *buffer, size_t size, int *error) {
    (void)name, (void)user, (void)buffer, (void)size, (void)error;
    if (write(open("/tmp/begun", O_WRONLY | O_APPEND | O_CREAT, 0600), "x", 1) == 1)
        for (;;) pause();
    return NSS_STATUS_UNAVAIL;
}
