# `make install`, `make uninstall` and `make deb`: see docs/install.md.

PREFIX ?= /usr/local
MODULES_DIR ?= $(PREFIX)/lib/nginx/modules

PROGRAMS := $(BUILD)/ngx_http_moe_module.so $(BUILD)/moectl

.PHONY: install uninstall deb

# The script reads these from the environment, where no character in a path needs quoting.
install uninstall: export DESTDIR := $(DESTDIR)
install uninstall: export PREFIX := $(PREFIX)
install uninstall: export MODULES_DIR := $(MODULES_DIR)

# What was built is installed as it is. `sudo make install` does not know the NGINX_SRC, NVCC and
# CUDA_ARCHS of that build, and would make another.
install: $(filter all module cuda,$(MAKECMDGOALS)) \
	$(if $(wildcard $(PROGRAMS)),$(filter-out $(wildcard $(PROGRAMS)),$(PROGRAMS)),all)
	@scripts/install-files install $(PROGRAMS) $$(ls $(BUILD)/libmoe_cuda.so 2>/dev/null)

uninstall:
	@scripts/install-files uninstall

ifneq ($(and $(filter deb,$(MAKECMDGOALS)),$(filter command environment,$(origin NGINX_SRC))),)
$(error a package is for the distribution's nginx; with NGINX_SRC, use `make` and `make install`)
endif

deb: deps-deb
	@echo "Building"
	@$(MAKE) $(SUBMAKE_FLAGS) --silent all
	@scripts/build-deb $(BUILD) $(PROGRAMS) $(if $(NVCC),$(BUILD)/libmoe_cuda.so)
