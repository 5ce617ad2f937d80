/* Calls the module as glibc does, to show what glibc hides: the status, errno and the gid array.
 *   direct passwd NAME
 *   direct groups USER PRIMARY ROOM LIMIT [GID]...
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <nss.h>
#include <pwd.h>
#include <string.h>

#include "ask.h"

enum { UNTOUCHED_ERRNO = 4242 };

static void *symbol(const char *name) {
  void *module = dlopen("libnss_cache.so.2", RTLD_NOW);
  CHECK(module);
  void *address = dlsym(module, name);
  CHECK(address);
  return address;
}

static void print_status(int status, int error) {
  const char *const names[] = {"TRYAGAIN", "UNAVAIL", "NOTFOUND", "SUCCESS"};
  CHECK(status >= NSS_STATUS_TRYAGAIN && status <= NSS_STATUS_SUCCESS);
  const char *cause = error == UNTOUCHED_ERRNO ? "untouched" : error ? strerrorname_np(error) : "0";
  printf("%s %s", names[status - NSS_STATUS_TRYAGAIN], cause);
}

static void call_passwd(const char *name) {
  nss_getpwnam_r *function = (nss_getpwnam_r *)symbol("_nss_cache_getpwnam_r");
  struct passwd entry;
  char buffer[1024];
  errno = UNTOUCHED_ERRNO;
  int status = function(name, &entry, buffer, sizeof buffer, &errno);
  print_status(status, errno);
}

static void call_groups(char **arguments) {
  nss_initgroups_dyn *function = (nss_initgroups_dyn *)symbol("_nss_cache_initgroups_dyn");
  long used = 0, room = atol(arguments[2]), limit = atol(arguments[3]);
  gid_t primary = (gid_t)atol(arguments[1]), *gids = calloc((size_t)room, sizeof *gids);
  CHECK(gids);
  for (; arguments[4 + used]; used++) gids[used] = (gid_t)atol(arguments[4 + used]);
  errno = UNTOUCHED_ERRNO;
  int status = function(arguments[0], primary, &used, &room, &gids, limit, &errno);
  print_status(status, errno);
  CHECK(used <= room && (limit <= 0 || room <= limit));
  for (long i = 0; i < used; i++) printf(" %u", gids[i]);
  free(gids);
}

int main(int argc, char **argv) {
  CHECK(argc >= 3);
  if (!strcmp(argv[1], "passwd")) call_passwd(argv[2]);
  else call_groups(argv + 2);
  return 0;
}
