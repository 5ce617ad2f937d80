/* "accounts USER" prints what a program that is linked statically can learn of her. */
#define _GNU_SOURCE
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>

static int by_gid(const void *left, const void *right) {
  gid_t a = *(const gid_t *)left, b = *(const gid_t *)right;
  return (a > b) - (a < b);
}

int main(int count, char **arguments) {
  const struct passwd *user = count == 2 ? getpwnam(arguments[1]) : NULL;
  if (!user || !(user = getpwuid(user->pw_uid))) return 2;
  printf("%s:%u:%s:%s:%s", user->pw_name, user->pw_uid, user->pw_gecos, user->pw_dir, user->pw_shell);
  gid_t gids[16];
  int groups = 16;
  if (getgrouplist(arguments[1], user->pw_gid, gids, &groups) < 0) return 1;
  /* Behind nscd, glibc puts her primary group last, and musl first. */
  qsort(gids, (size_t)groups, sizeof *gids, by_gid);
  for (int i = 0; i < groups; i++) {
    const struct group *group = getgrgid(gids[i]);
    char name[64];
    if (!group) return 1;
    snprintf(name, sizeof name, "%s", group->gr_name);
    if (!(group = getgrnam(name))) return 1;
    int members = 0;
    while (group->gr_mem[members]) members++;
    printf(" %s=%u/%d", name, group->gr_gid, members);
  }
  return puts("") < 0;
}
