# `make run [MODEL=<file, folder or hub name>] [PORT=N]` and `make stop`.

RUN_PREFIX := $(BUILD)/run
SERVE = $(PYTHON) -m scripts.serve --prefix "$(RUN_PREFIX)"

.PHONY: run stop

# The recipe reads MODEL from the environment, where no character in a path needs quoting.
run: export MODEL := $(value MODEL)
run: deps
	@echo "Building"
	@$(MAKE) $(SUBMAKE_FLAGS) --silent all module
	@$(SERVE) start --module "$(BUILD)/ngx_http_moe_module.so" --cache "$(CACHE)" \
		--port "$(or $(PORT),8080)" --model="$$MODEL" $(if $(NGINX),--nginx "$(NGINX)")

stop:
	@$(SERVE) stop

# Removing the prefix would lose track of a running server.
clean: $(if $(wildcard $(RUN_PREFIX)/nginx.pid),stop)
