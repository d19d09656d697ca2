# Installing what is missing. A target that compiles afterwards does so in a make of its own,
# because this one read the makefiles before there was a compiler to ask.

PYTHON ?= python3
JOBS ?= $(shell nproc)
SUBMAKE_FLAGS = --no-print-directory $(if $(findstring -j,$(MAKEFLAGS)),,-j$(JOBS))

# Named by its contents, so that checkouts with different pins do not disturb each other.
VENV := $(CACHE)/venv-$(shell sha256sum requirements.txt | cut -c1-12)

ON_X86 := $(filter x86_64,$(shell uname -m))

# Whoever names a source tree brings their own nginx.
APT_NGINX = $(if $(filter file,$(origin NGINX_SRC)),nginx nginx-dev)
APT_BUILD = gcc libc6-dev pkgconf libjansson-dev libpcre2-dev libutf8proc-dev libhwloc-dev \
	libssl-dev zlib1g-dev libjpeg-dev libpng-dev libwebp-dev \
	$(APT_NGINX) python3 curl ca-certificates openssl
# Ubuntu has Chromium only as a snap, so there the page's tests skip.
APT_TEST = $(APT_BUILD) libcmocka-dev python3-venv $(if $(shell grep -sx ID=debian /etc/os-release),chromium)
APT_FULL = $(APT_TEST) $(if $(ON_X86),libsimde-dev qemu-user)
APT_LINT = $(APT_TEST) $(if $(ON_X86),libc6-dev-arm64-cross) clang-format clang-tidy $(if $(NVCC),clang-tidy-19) shellcheck
APT_FUZZ = $(APT_TEST) clang libclang-rt-dev llvm
APT_DEB = $(APT_BUILD) debhelper dpkg-dev $(if $(NVCC),g++)

.PHONY: deps deps-deb deps-test deps-full deps-lint deps-fuzz

deps:
	@scripts/install-packages $(APT_BUILD)

deps-deb:
	@scripts/install-packages $(APT_DEB)

deps-test: APT_WANTED = $(APT_TEST)
deps-full: APT_WANTED = $(APT_FULL)
deps-lint: APT_WANTED = $(APT_LINT)
deps-fuzz: APT_WANTED = $(APT_FUZZ)
deps-test deps-full deps-lint deps-fuzz:
	@scripts/install-packages $(APT_WANTED)
	@PYTHON="$(PYTHON)" scripts/install-python "$(VENV)" requirements.txt
