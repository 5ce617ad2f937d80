/* Questions to glibc, and its answers, as text. Shared by the test callers.
 *
 * A question is "DATABASE name KEY", "DATABASE id KEY", "DATABASE set|next|end|all" or
 * "group of USER". An answer is an entry with "|" between its fields, "none", "error ERRNO" or
 * "ok". The answer to "all" has ";" after each entry.
 */
#ifndef ASK_H
#define ASK_H

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) \
  ((condition) ? (void)0 \
               : (fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition), abort()))

/* Makes every database use this one service, whatever nsswitch.conf says. */
void use_service(const char *service);

/* Grows the buffer until the entry fits. The caller frees the answer. */
char *ask(const char *question);

/* Makes a single call, into this buffer. */
char *ask_into(const char *question, char *buffer, size_t size);

#endif
