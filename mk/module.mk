# The nginx module, built against the distribution's nginx-dev or the source tree NGINX_SRC.
# An nginx that was configured without --with-compat needs its own flags in NGINX_CONFIGURE.

NGINX_SRC ?= /usr/share/nginx/src
NGINX_CONFIGURE ?= --with-compat

# nginx's configure writes where it runs, so it runs among links to the tree.
NGINX_TREE := $(BUILD)/nginx
NGINX_LIST := $(NGINX_TREE)/objs/ngx_http_moe_module_modules.c
NGINX_FOLDERS := objs src/core src/event src/event/modules src/event/quic src/os/unix \
	src/http src/http/modules src/http/v2 src/http/v3
NGINX_CPPFLAGS := $(addprefix -isystem $(NGINX_TREE)/,$(NGINX_FOLDERS))

MODULE_SOURCES := $(wildcard ngx_moe_module/*.c)
# The page's path is relative here, so that a checkout can be moved with its build folder.
MODULE_CFLAGS := -std=gnu11 -Wno-unused-parameter -DNGX_HTTP_MOE_UI_PATH='"ngx_moe_module/ui"'

# nodelete: the master keeps its doors and its fork handler from one configuration to the next.
MODULE_LINK_FLAGS = $(MOE_LIBS) -Wl,--exclude-libs,ALL -Wl,-z,nodelete

.PHONY: module module-link-flags nginx-headers test-module-asan nginx-changed

all: module
module: $(BUILD)/ngx_http_moe_module.so
nginx-headers: $(NGINX_LIST)

module-link-flags:
	@echo $(MODULE_LINK_FLAGS)

# A module loads only into the very version that it was built for.
$(BUILD)/nginx.id: nginx-changed
	@test -f $(NGINX_SRC)/src/core/nginx.h || { \
		echo "$(NGINX_SRC) is not an nginx source tree: install nginx-dev or set NGINX_SRC" >&2; \
		exit 1; }
	@mkdir -p $(@D)
	@id="$(abspath $(NGINX_SRC)) $$(cksum < $(NGINX_SRC)/src/core/nginx.h) $(NGINX_CONFIGURE)"; \
		echo "$$id" | cmp -s - $@ || echo "$$id" > $@

$(NGINX_LIST): $(BUILD)/nginx.id config
	rm -rf $(NGINX_TREE)
	mkdir -p $(NGINX_TREE)
	ln -s $(abspath $(NGINX_SRC)/auto $(NGINX_SRC)/src) $(NGINX_TREE)
	cd $(NGINX_TREE) && MOE_LIBRARY=$(abspath $(BUILD))/libmoe.a CC="$(CC)" \
		sh $(abspath $(firstword $(wildcard $(NGINX_SRC)/configure $(NGINX_SRC)/auto/configure))) \
		$(NGINX_CONFIGURE) --add-dynamic-module=$(CURDIR) > configure.log 2>&1 \
		|| { tail configure.log >&2; exit 1; }

define module_flavour
$(MODULE_SOURCES:%.c=$(1)/obj/%.o): $(NGINX_LIST)
$(1)/obj/ngx_moe_module/ngx_http_moe_ui_files.o: $(wildcard ngx_moe_module/ui/*)
$(1)/obj/ngx_moe_module/%.o: MOE_CPPFLAGS += $(NGINX_CPPFLAGS)
$(1)/obj/ngx_moe_module/%.o: MOE_CFLAGS += $(MODULE_CFLAGS)

# Only the generated list of modules is visible to nginx.
$(1)/ngx_http_moe_module.so: $(NGINX_LIST) $(MODULE_SOURCES:%.c=$(1)/obj/%.o) $(1)/libmoe.a
	$$(CC) -shared -fPIC $(2) $(NGINX_CPPFLAGS) $$(LDFLAGS) $$^ $$(MODULE_LINK_FLAGS) -o $$@
endef

$(eval $(call module_flavour,$(BUILD),))
$(eval $(call module_flavour,$(BUILD)/asan,$(FLAGS_asan)))

# t/ again, with the module and the engine under ASan and UBSan inside an ordinary nginx.
test-module-asan: deps-test
	@$(MAKE) $(SUBMAKE_FLAGS) --silent test-programs $(BUILD)/asan/ngx_http_moe_module.so
	MOE_BUILD="$(BUILD)" MOE_MODULE="$(BUILD)/asan/ngx_http_moe_module.so" \
		"$(VENV)/bin/python" -m pytest t $(PYTEST_ARGS)
