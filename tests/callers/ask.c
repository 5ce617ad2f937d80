#define _GNU_SOURCE
#include "ask.h"

#include <errno.h>
#include <grp.h>
#include <gshadow.h>
#include <netdb.h>
#include <nss.h>
#include <pthread.h>
#include <pwd.h>
#include <shadow.h>
#include <stdint.h>
#include <string.h>

enum { NO_ENTRY = -1 };
enum how { BY_NAME, BY_ID, NEXT };

struct call {
  enum how how;
  const char *key;
  char *buffer;
  size_t size;
  FILE *out;
};

void use_service(const char *service) {
  const char *const databases[] = {"passwd", "group", "initgroups", "shadow", "gshadow", "netgroup"};
  for (size_t i = 0; i < sizeof databases / sizeof *databases; i++)
    CHECK(__nss_configure_lookup(databases[i], service) == 0);
}

/* Checks that a part of an entry lies in the caller's buffer. */
static void check_inside(const struct call *call, const void *part, size_t size) {
  uintptr_t offset = (uintptr_t)part - (uintptr_t)call->buffer;
  CHECK(offset < call->size && size <= call->size - offset);
}

static const char *text(const struct call *call, const char *string) {
  check_inside(call, string, strlen(string) + 1);
  return string;
}

static void print_list(const struct call *call, char *const *list) {
  CHECK((uintptr_t)list % _Alignof(char *) == 0);
  fputc('|', call->out);
  size_t count = 0;
  for (; list[count]; count++) fprintf(call->out, count ? ",%s" : "%s", text(call, list[count]));
  check_inside(call, list, (count + 1) * sizeof *list);
}

static unsigned id_of(const struct call *call) { return (unsigned)strtoul(call->key, NULL, 10); }

static int no_entry(const struct call *call, int error) {
  return error == 0 || (error == ENOENT && call->how == NEXT) ? NO_ENTRY : error;
}

static int call_passwd(const struct call *c) {
  struct passwd e, *found;
  int error = c->how == BY_NAME ? getpwnam_r(c->key, &e, c->buffer, c->size, &found)
              : c->how == BY_ID ? getpwuid_r(id_of(c), &e, c->buffer, c->size, &found)
                                : getpwent_r(&e, c->buffer, c->size, &found);
  if (!found) return no_entry(c, error);
  fprintf(c->out, "%s|%s|%u|%u|%s|%s|%s", text(c, e.pw_name), text(c, e.pw_passwd), e.pw_uid,
          e.pw_gid, text(c, e.pw_gecos), text(c, e.pw_dir), text(c, e.pw_shell));
  return 0;
}

static int call_group(const struct call *c) {
  struct group e, *found;
  int error = c->how == BY_NAME ? getgrnam_r(c->key, &e, c->buffer, c->size, &found)
              : c->how == BY_ID ? getgrgid_r(id_of(c), &e, c->buffer, c->size, &found)
                                : getgrent_r(&e, c->buffer, c->size, &found);
  if (!found) return no_entry(c, error);
  fprintf(c->out, "%s|%s|%u", text(c, e.gr_name), text(c, e.gr_passwd), e.gr_gid);
  print_list(c, e.gr_mem);
  return 0;
}

static int call_shadow(const struct call *c) {
  struct spwd e, *found;
  int error = c->how == BY_NAME ? getspnam_r(c->key, &e, c->buffer, c->size, &found)
                                : getspent_r(&e, c->buffer, c->size, &found);
  if (!found) return no_entry(c, error);
  fprintf(c->out, "%s|%s|%ld|%ld|%ld|%ld|%ld|%ld|%ld", text(c, e.sp_namp), text(c, e.sp_pwdp),
          e.sp_lstchg, e.sp_min, e.sp_max, e.sp_warn, e.sp_inact, e.sp_expire, (long)e.sp_flag);
  return 0;
}

static int call_gshadow(const struct call *c) {
  struct sgrp e, *found;
  int error = c->how == BY_NAME ? getsgnam_r(c->key, &e, c->buffer, c->size, &found)
                                : getsgent_r(&e, c->buffer, c->size, &found);
  if (!found) return no_entry(c, error);
  fprintf(c->out, "%s|%s", text(c, e.sg_namp), text(c, e.sg_passwd));
  print_list(c, e.sg_adm);
  print_list(c, e.sg_mem);
  return 0;
}

static const struct database {
  const char *prefix;
  int (*call)(const struct call *);
  void (*set)(void);
  void (*end)(void);
} databases[] = {
    {"passwd ", call_passwd, setpwent, endpwent},
    {"group ", call_group, setgrent, endgrent},
    {"shadow ", call_shadow, setspent, endspent},
    {"gshadow ", call_gshadow, setsgent, endsgent},
};

/* What follows the prefix, if the text starts with it. */
static const char *after(const char *string, const char *prefix) {
  return strncmp(string, prefix, strlen(prefix)) == 0 ? string + strlen(prefix) : NULL;
}

/* Without a buffer from the caller, grows one as glibc's own wrappers do. */
static int call_until_it_fits(const struct database *database, struct call call) {
  if (call.buffer) return database->call(&call);
  int error = ERANGE;
  for (call.size = 1024; error == ERANGE; call.size *= 2) {
    call.buffer = malloc(call.size);
    CHECK(call.buffer);
    error = database->call(&call);
    free(call.buffer);
  }
  return error;
}

static int enumerate(const struct database *database, struct call call) {
  /* A process has one cursor, which threads have to take turns at. */
  static pthread_mutex_t cursor = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&cursor);
  database->set();
  int error;
  while ((error = call_until_it_fits(database, call)) == 0) fputc(';', call.out);
  database->end();
  pthread_mutex_unlock(&cursor);
  return error == NO_ENTRY ? 0 : error;
}

static void print_groups(const char *user, FILE *out) {
  gid_t *gids = NULL;
  int count = 4;
  do {
    free(gids);
    gids = malloc((size_t)count * sizeof *gids);
    CHECK(gids);
  } while (getgrouplist(user, (gid_t)-1, gids, &count) < 0);
  for (int i = 1; i < count; i++) fprintf(out, i > 1 ? ",%u" : "%u", gids[i]);
  if (count == 1) fputs("none", out);
  free(gids);
}

static void answer(const struct database *database, const char *request, struct call call) {
  int error = 0;
  if ((call.key = after(request, "of "))) {
    print_groups(call.key, call.out);
  } else if (!strcmp(request, "set") || !strcmp(request, "end")) {
    (request[0] == 's' ? database->set : database->end)();
    fputs("ok", call.out);
  } else if (!strcmp(request, "all")) {
    error = enumerate(database, call);
  } else {
    if ((call.key = after(request, "name "))) call.how = BY_NAME;
    else if ((call.key = after(request, "id "))) call.how = BY_ID;
    else CHECK(!strcmp(request, "next"));
    error = call_until_it_fits(database, call);
  }
  if (error == NO_ENTRY) fputs("none", call.out);
  else if (error) fprintf(call.out, "error %d", error);
}

static int list_triples(const char *name, struct call call) {
  static pthread_mutex_t cursor = PTHREAD_MUTEX_INITIALIZER;
  char *own = call.buffer ? NULL : malloc(call.size = 4096), *fields[3];
  if (own) call.buffer = own;
  pthread_mutex_lock(&cursor);
  errno = 0;
  int error = setnetgrent(name) ? 0 : errno == EAGAIN ? EAGAIN : NO_ENTRY;
  for (errno = 0; !error && getnetgrent_r(fields, fields + 1, fields + 2, call.buffer, call.size);)
    for (int i = 0; i < 3; i++) fprintf(call.out, i < 2 ? "%s|" : "%s;", fields[i] ? text(&call, fields[i]) : "*");
  if (errno == ERANGE) error = ERANGE;
  endnetgrent();
  pthread_mutex_unlock(&cursor);
  free(own);
  return error;
}

/* "NAME all", or "NAME of USER". */
static void answer_netgroup(const char *request, struct call call) {
  char name[64], user[64];
  int words = sscanf(request, "%63s of %63s", name, user);
  int error = words == 2 ? (innetgr(name, NULL, user, NULL) ? 0 : NO_ENTRY) : list_triples(name, call);
  if (error == NO_ENTRY) fputs("none", call.out);
  else if (error) fprintf(call.out, "error %d", error);
  else if (words == 2) fputs("yes", call.out);
}

char *ask_into(const char *question, char *buffer, size_t size) {
  char *reply = NULL;
  size_t length = 0;
  FILE *out = open_memstream(&reply, &length);
  CHECK(out);
  for (size_t i = 0; i < sizeof databases / sizeof *databases; i++) {
    const char *rest = after(question, databases[i].prefix);
    if (rest) answer(&databases[i], rest, (struct call){NEXT, NULL, buffer, size, out});
  }
  const char *request = after(question, "netgroup ");
  if (request) answer_netgroup(request, (struct call){NEXT, NULL, buffer, size, out});
  CHECK(fclose(out) == 0);
  return reply;
}

char *ask(const char *question) { return ask_into(question, NULL, 0); }
