PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
export CARGO CARGO_TARGET_DIR

RELEASE = $(CARGO_TARGET_DIR)/release
PRODUCTS = $(RELEASE)/libnss_cache.so $(RELEASE)/nsscache-authkeys $(RELEASE)/nsscachectl
KUBE = $(RELEASE)/nsscache-kube $(RELEASE)/kubectl-nsscache

.PHONY: build all build-packages demo test bench bench-quick lint install deb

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
	$(CARGO) build --release --locked -p nsscache-krb -p nsscache-spank

install-krb: $(RELEASE)/nsscache-krb $(RELEASE)/libnsscache_spank.so
	install -D -m 755 -t "$(DESTDIR)$(BINDIR)" $(RELEASE)/nsscache-krb
	install -D -m 644 -t "$(DESTDIR)$(LIBDIR)/nsscache" $(RELEASE)/libnsscache_spank.so
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/lib/systemd/system" deploy/systemd/nsscache-krb-keeper.service
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/man/man1" debian/nsscache-krb.1

$(RELEASE)/nsscache-krb $(RELEASE)/libnsscache_spank.so:
	$(MAKE) krb

demo: build
	@scripts/demo

test:
	@scripts/test

bench: build
	@scripts/bench $(ARGS)

bench-quick: build
	@scripts/bench --quick $(ARGS)

lint: build-packages
	$(CARGO) fmt --check
	$(CARGO) fmt --check --manifest-path fuzz/Cargo.toml
	$(CARGO) clippy --workspace --all-targets --locked -- -D warnings
	$(CARGO) clippy --workspace --all-targets --all-features --locked -- -D warnings
	$(CARGO) clippy --manifest-path fuzz/Cargo.toml --locked -- -D warnings
	shellcheck .ci/run scripts/* debian/*rm debian/*.bash
	cppcheck --quiet --error-exitcode=1 --enable=warning,portability tests/callers
	scripts/lint-typescript

deb: all
	@scripts/deb

.PHONY: dist test-all
dist:
	@scripts/dist

test-all:
	@scripts/test-all

# Builds only what is missing, because root often has no cargo.
install: $(PRODUCTS) $(KUBE)
	install -D -m 644 $(RELEASE)/libnss_cache.so "$(DESTDIR)$(LIBDIR)/libnss_cache.so.2"
	install -D -m 755 -t "$(DESTDIR)$(BINDIR)" $(RELEASE)/nsscache-authkeys $(RELEASE)/nsscachectl
	install -D -m 755 -t "$(DESTDIR)$(BINDIR)" $(KUBE)
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/lib/systemd/system" deploy/systemd/nsscache-pull.service deploy/systemd/nsscache-follow.service deploy/systemd/nsscache-nscd.service
	if [ -z "$(DESTDIR)" ] && [ "$$(id -u)" = 0 ]; then ldconfig; fi

$(PRODUCTS) $(KUBE):
	$(MAKE) build
