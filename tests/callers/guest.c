/* A demanding host: "guest SCENARIO [QUESTION ANSWER]..." asks the questions under the conditions
 * of the scenario. It prints nothing and exits 0 if every answer is right.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <grp.h>
#include <gshadow.h>
#include <pthread.h>
#include <pwd.h>
#include <shadow.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ask.h"

static char **pairs;
static size_t count;
static atomic_bool stopping;

static const char *question(size_t i) { return pairs[i % count * 2]; }
static int is_enumeration(size_t i) { return strstr(question(i), " all") != NULL; }
static int is_membership(size_t i) { return strstr(question(i), " of ") != NULL; }

static int is_error(const char *reply, int error) {
  const char *number = strstr(reply, "error ");
  return number && atoi(number + 6) == error;
}

static void check_reply(size_t i, char *reply) {
  if (strcmp(reply, pairs[i % count * 2 + 1])) {
    fprintf(stderr, "%s: wrong answer: %.200s\n", question(i), reply);
    _exit(1);
  }
  free(reply);
}

static void check(size_t i) { check_reply(i, ask(question(i))); }

static void check_all(void) {
  for (size_t i = 0; i < count; i++) check(i);
}

static void wait_for_success(pid_t child) {
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void *keep_asking(void *first) {
  for (size_t i = (size_t)first; !stopping; i++) check(i);
  return NULL;
}

static void among_threads(size_t threads, void (*work)(void)) {
  pthread_t ids[32];
  for (size_t i = 0; i < threads; i++) CHECK(pthread_create(&ids[i], NULL, keep_asking, (void *)i) == 0);
  work();
  stopping = 1;
  for (size_t i = 0; i < threads; i++) CHECK(pthread_join(ids[i], NULL) == 0);
}

static void check_many_rounds(void) {
  for (int round = 0; round < 20; round++) check_all();
}

static void threads(void) { among_threads(32, check_many_rounds); }

static void fork_many_times(void) {
  for (int round = 0; round < 500; round++) {
    pid_t child = fork();
    if (child == 0) {
      alarm(30);
      /* glibc's own enumeration lock does not survive a fork. */
      for (size_t i = 0; i < count; i++)
        if (!is_enumeration(i)) check(i);
      _exit(initgroups("user1", 1) != 0 && errno != EPERM);
    }
    wait_for_success(child);
  }
}

static void forks(void) {
  /* Nor does the lock that glibc holds while it loads a module. */
  check(0);
  among_threads(4, fork_many_times);
}

static void check_all_in_destructor(void *unused) {
  (void)unused;
  check_all();
}

static void *end_with_destructor(void *value) {
  pthread_key_t key;
  CHECK(pthread_key_create(&key, check_all_in_destructor) == 0);
  CHECK(pthread_setspecific(key, value) == 0);
  check_all();
  return NULL;
}

static void run_thread(void *(*work)(void *), const pthread_attr_t *attributes, void *expected) {
  pthread_t thread;
  void *outcome;
  CHECK(pthread_create(&thread, attributes, work, &count) == 0);
  CHECK(pthread_join(thread, &outcome) == 0 && outcome == expected);
}

static void exits(void) {
  CHECK(atexit(check_all) == 0);
  run_thread(end_with_destructor, NULL, NULL);
}

static void *check_until_images_are_built(void *unused) {
  (void)unused;
  for (int round = 0; round < 100; round++) check_all();
  return NULL;
}

static void small_stack(void) {
  pthread_attr_t attributes;
  CHECK(pthread_attr_init(&attributes) == 0);
  size_t least = (size_t)sysconf(_SC_THREAD_STACK_MIN);
  CHECK(pthread_attr_setstacksize(&attributes, least) == 0);
  run_thread(check_until_images_are_built, &attributes, NULL);
}

/* Callers take any errno after a listing for its failure. */
static void listings(void) {
  check_all();
  errno = 0;
  while (getpwent()) CHECK(errno == 0);
  while (getgrent()) CHECK(errno == 0);
  while (getspent()) CHECK(errno == 0);
  while (getsgent()) CHECK(errno == 0);
  CHECK(errno == 0);
}

static void *ask_while_cancelled(void *unused) {
  (void)unused;
  pthread_cancel(pthread_self());
  check_all();
  stopping = 1;
  pthread_testcancel();
  return NULL;
}

static void cancelled(void) {
  run_thread(ask_while_cancelled, NULL, PTHREAD_CANCELED);
  CHECK(stopping);
  check_all();
}

/* Returns whether the entry fitted. */
static int check_buffer(size_t i, size_t size, size_t misalignment) {
  enum { MARGIN = 32, UNTOUCHED = 0x5a };
  size_t start = MARGIN + misalignment, total = start + size + MARGIN;
  char *memory = malloc(total);
  CHECK(memory);
  memset(memory, UNTOUCHED, total);
  char *reply = ask_into(question(i), memory + start, size);
  for (size_t at = 0; at < total; at++)
    CHECK(memory[at] == UNTOUCHED || (at >= start && at < start + size));
  int fitted = !is_error(reply, ERANGE);
  if (fitted) check_reply(i, reply);
  else free(reply);
  free(memory);
  return fitted;
}

static void buffers(void) {
  for (size_t i = 0; i < count; i++) {
    for (size_t misalignment = 0; misalignment < 16 && !is_membership(i); misalignment++) {
      size_t least = 0;
      while (!check_buffer(i, least, misalignment)) least++;
      for (size_t more = 1; more <= 16; more++) CHECK(check_buffer(i, least + more, misalignment));
    }
  }
}

#ifdef STARVED
/* The module's allocations fail from a chosen one on. Those of glibc and of this file do not. */
static long allocations_left = -1;
static int has_starved;

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t number, size_t size);
void *__libc_realloc(void *old, size_t size);

static int is_refused(const void *caller) {
  Dl_info place;
  if (allocations_left < 0 || !dladdr(caller, &place) || !strstr(place.dli_fname, "libnss_cache")) return 0;
  if (allocations_left == 0) return has_starved = 1;
  allocations_left--;
  return 0;
}

void *malloc(size_t size) { return is_refused(__builtin_return_address(0)) ? NULL : __libc_malloc(size); }

void *calloc(size_t number, size_t size) {
  return is_refused(__builtin_return_address(0)) ? NULL : __libc_calloc(number, size);
}

void *realloc(void *old, size_t size) {
  return is_refused(__builtin_return_address(0)) ? NULL : __libc_realloc(old, size);
}

/* Fails each allocation in turn, and every later one of the same call. */
static void starve_each_allocation(size_t i) {
  for (long allowed = 0;; allowed++) {
    pid_t child = fork();
    if (child == 0) {
      /* Enough calls to reach the one that builds an image. */
      for (int round = 0; round < (is_enumeration(i) ? 1 : 70); round++) {
        allocations_left = allowed;
        char *reply = ask(question(i));
        /* getgrouplist hides failures from its caller. */
        int failed = is_membership(i) ? !strcmp(reply, "none") : is_error(reply, EAGAIN);
        if (failed && has_starved) free(reply);
        else check_reply(i, reply);
      }
      allocations_left = -1;
      check(i);
      _exit(has_starved ? 0 : 2);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) != 1);
    if (WEXITSTATUS(status) == 2) {
      CHECK(allowed > 0);
      return;
    }
  }
}

static void starved(void) {
  for (size_t i = 0; i < count; i++) starve_each_allocation(i);
}
#endif

static const struct {
  const char *name;
  void (*run)(void);
} scenarios[] = {
    {"threads", threads},         {"forks", forks},         {"exits", exits},
    {"small-stack", small_stack}, {"cancelled", cancelled}, {"buffers", buffers},
    {"listings", listings},
#ifdef STARVED
    {"starved", starved},
#endif
};

int main(int argc, char **argv) {
  CHECK(argc >= 4 && argc % 2 == 0);
  pairs = argv + 2;
  count = (size_t)(argc - 2) / 2;
  use_service("cache");
  for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++) {
    if (!strcmp(argv[1], scenarios[i].name)) {
      scenarios[i].run();
      return 0;
    }
  }
  return 2;
}
