/* A long-running process: "repl [SERVICE]" answers one question a line, and also obeys
 *   buffer SIZE     one call a question from now on, with this buffer; 0 grows it again
 *   become UID      drop root for good
 *   close-all       close every descriptor but the first three
 *   files COUNT     limit the number of descriptors
 *   memory MIB      limit the address space
 *   aside QUESTION  ask on another thread, and do not wait for the answer
 */
#define _GNU_SOURCE
#include <grp.h>
#include <pthread.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "ask.h"

static void set_limit(__rlimit_resource_t resource, rlim_t value) {
  struct rlimit limit;
  CHECK(getrlimit(resource, &limit) == 0);
  limit.rlim_cur = value;
  CHECK(setrlimit(resource, &limit) == 0);
}

static void *ask_aside(void *question) {
  free(ask(question));
  free(question);
  return NULL;
}

/* Returns 0 if the line is no command. */
static int obey(const char *line, size_t *buffer_size) {
  unsigned number;
  if (sscanf(line, "buffer %u", &number) == 1) {
    *buffer_size = number;
  } else if (sscanf(line, "become %u", &number) == 1) {
    CHECK(setgroups(0, NULL) == 0 && setgid(number) == 0 && setuid(number) == 0);
  } else if (sscanf(line, "files %u", &number) == 1) {
    set_limit(RLIMIT_NOFILE, number);
  } else if (sscanf(line, "memory %u", &number) == 1) {
    set_limit(RLIMIT_AS, (rlim_t)number << 20);
  } else if (!strcmp(line, "close-all")) {
    for (int descriptor = 3; descriptor < 1024; descriptor++) close(descriptor);
  } else if (!strncmp(line, "aside ", 6)) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, ask_aside, strdup(line + 6)) == 0);
  } else {
    return 0;
  }
  return 1;
}

int main(int argc, char **argv) {
  if (argc > 1) use_service(argv[1]);
  static char buffer[1 << 16];
  char *line = NULL;
  size_t room = 0, buffer_size = 0;
  for (ssize_t length; (length = getline(&line, &room, stdin)) > 0; fflush(stdout)) {
    line[length - 1] = '\0';
    if (obey(line, &buffer_size)) {
      puts("ok");
      continue;
    }
    CHECK(buffer_size <= sizeof buffer);
    char *reply = ask_into(line, buffer_size ? buffer : NULL, buffer_size);
    puts(reply);
    free(reply);
  }
  free(line);
  return 0;
}
