PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
export CARGO CARGO_TARGET_DIR

BUILT = $(CARGO_TARGET_DIR)/release
PRODUCTS = $(BUILT)/libnss_cache.so $(BUILT)/nsscache-authkeys $(BUILT)/nsscachectl
OF_TOKENS = $(BUILT)/nsscache-kube $(BUILT)/kubectl-nsscache $(BUILT)/nsscache-ssh-ca $(BUILT)/nsscache-ssh

.PHONY: build all build-packages demo lint install deb dist windows
.PHONY: check test test-slow test-portable test-all fuzz bench bench-quick

build:
	$(CARGO) build --release --locked

# Every program with every feature.
all: build-packages
	$(CARGO) build --release --locked --all-features

build-packages:
	@scripts/need-packages libclang-dev libkrb5-dev libslurm-dev pkg-config

# Apart from the rest, so that its crates' features do not reach the module.
.PHONY: krb install-krb
all: krb
krb: build-packages
	$(CARGO) build --release --locked -p nsscache-krb -p nsscache-spank -p nsscache-password

OF_KERBEROS = $(BUILT)/nsscache-krb $(BUILT)/libnsscache_spank.so $(BUILT)/nsscache-password

install-krb: $(OF_KERBEROS)
	install -D -m 755 -t "$(DESTDIR)$(BINDIR)" $(BUILT)/nsscache-krb $(BUILT)/nsscache-password
	install -D -m 644 -t "$(DESTDIR)$(LIBDIR)/nsscache" $(BUILT)/libnsscache_spank.so
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/lib/systemd/system" deploy/systemd/nsscache-krb-keeper.service debian/nsscache-password.socket debian/nsscache-password@.service
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/man/man1" debian/nsscache-krb.1 debian/nsscache-password.1

# The plugin alone, for this machine's Slurm or for SLURM_VERSION=25.05. It needs only Rust.
.PHONY: spank
spank: SLURM_VERSION ?= $(shell slurmd -V 2>/dev/null || sinfo --version 2>/dev/null)
spank:
	SLURM_VERSION='$(SLURM_VERSION)' $(CARGO) build --release --locked -p nsscache-spank --target-dir $(CARGO_TARGET_DIR)/spank
	@echo "Copy $(CARGO_TARGET_DIR)/spank/release/libnsscache_spank.so to where plugstack.conf names it."

$(OF_KERBEROS):
	$(MAKE) krb

# Unoptimised, since a release build takes three times as long.
demo: BUILT = $(CARGO_TARGET_DIR)/debug
demo: demo-programs
	@scripts/demo $(BUILT)

.PHONY: demo-programs
demo-programs:
	$(CARGO) build --locked -p nss-cache -p nsscache-authkeys -p nsscachectl

# The rules, with no root and no server.
check:
	$(CARGO) test --locked --quiet $$(scripts/cargo-scope)

test:
	@scripts/test

test-slow test-portable:
	@scripts/test-suite $(@:test-%=%) $(ARGS)

test-all: test-slow test-portable

fuzz:
	@scripts/fuzz $(ARGS)

bench: all
	@scripts/bench $(ARGS)

bench-quick: all
	@scripts/bench --quick $(ARGS)

lint: build-packages
	$(CARGO) fmt --check
	$(CARGO) clippy --workspace --all-targets --locked -- -D warnings
	$(CARGO) clippy --workspace --all-targets --all-features --locked -- -D warnings
	shellcheck .ci/run scripts/* debian/*rm debian/*inst debian/*.bash
	cppcheck --quiet --error-exitcode=1 --enable=warning,portability tests/callers
	scripts/lint-typescript

deb: all
	@scripts/deb

dist:
	@scripts/dist

windows:
	@scripts/build-windows

# Builds only what is missing, because root often has no cargo.
install: $(PRODUCTS) $(OF_TOKENS)
	install -D -m 644 $(BUILT)/libnss_cache.so "$(DESTDIR)$(LIBDIR)/libnss_cache.so.2"
	install -D -m 755 -t "$(DESTDIR)$(BINDIR)" $(BUILT)/nsscache-authkeys $(BUILT)/nsscachectl
	install -D -m 755 -t "$(DESTDIR)$(BINDIR)" $(OF_TOKENS)
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/lib/systemd/system" deploy/systemd/nsscache-pull.service deploy/systemd/nsscache-follow.service deploy/systemd/nsscache-nscd.service deploy/systemd/nsscache-slurm.service
	if [ -z "$(DESTDIR)" ] && [ "$$(id -u)" = 0 ]; then ldconfig; fi

$(PRODUCTS) $(OF_TOKENS):
	$(MAKE) build
