# Formatting and static checks. clang-tidy looks again only at files that may have changed.

# Later versions lay out a few lines differently.
CLANG_FORMAT ?= $(or $(shell command -v clang-format-14),clang-format)
CLANG_TIDY ?= clang-tidy
CUDA_TIDY ?= clang-tidy-19

LINT_FILES := $(sort $(shell find engine kernels ngx_moe_module tests tools -name '*.[ch]' \
	-o -name '*.cu' -o -name '*.cuh'))
TIDY_SOURCES := $(ENGINE_SOURCES) $(if $(ON_X86),$(ARM_SOURCES)) \
	$(filter-out engine/% kernels/%,$(filter %.c,$(LINT_FILES)))
TIDY_SOURCES := $(filter-out $(if $(NVCC),,$(STANDIN_SOURCES)),$(TIDY_SOURCES))
SHELL_SCRIPTS = $(shell grep -rlE '^.!/.*sh$$' --exclude='*.py*' .ci packaging scripts)

.PHONY: lint lint-format lint-tidy lint-python lint-shell format

lint: deps-lint
	@$(MAKE) $(SUBMAKE_FLAGS) --keep-going --output-sync lint-format lint-python lint-shell lint-tidy

lint-format:
	@$(CLANG_FORMAT) --dry-run --Werror $(LINT_FILES)

lint-python:
	@"$(VENV)/bin/ruff" check --quiet
	@"$(VENV)/bin/ruff" format --check --quiet
	@"$(VENV)/bin/mypy" --no-error-summary

lint-shell:
	@shellcheck config $(SHELL_SCRIPTS)

lint-tidy: $(TIDY_SOURCES:%.c=$(BUILD)/tidy/%.ok) $(if $(NVCC),$(CUDA_SOURCES:%=$(BUILD)/tidy/%.ok))

TIDY_MODULE := $(filter $(BUILD)/tidy/ngx_moe_module/%,$(TIDY_SOURCES:%.c=$(BUILD)/tidy/%.ok))
$(TIDY_MODULE): TIDY_FLAGS = $(NGINX_CPPFLAGS)
$(TIDY_MODULE): | nginx-headers

$(ARM_SOURCES:%.c=$(BUILD)/tidy/%.ok): \
	TIDY_FLAGS = $(if $(ON_X86),--target=aarch64-linux-gnu -isystem /usr/aarch64-linux-gnu/include)

$(BUILD)/tidy/%.ok: %.c $(filter %.h,$(LINT_FILES)) .clang-tidy
	@mkdir -p $(@D)
	@$(CLANG_TIDY) --quiet $< -- $(MOE_CPPFLAGS) $(TIDY_FLAGS) $(call isa_flags,$<) \
		-fno-caret-diagnostics
	@touch $@

# Clang asks for headers that CUDA 13 has dropped or that a toolkit may lack. No kernel uses them.
TIDY_ABSENT := $(addprefix $(BUILD)/tidy/absent/,texture_fetch_functions.h curand_mtgp32_kernel.h)
$(TIDY_ABSENT):
	@mkdir -p $(@D)
	@touch $@

$(BUILD)/tidy/%.cu.ok: %.cu $(filter kernels/%.h %.cuh,$(LINT_FILES)) .clang-tidy | $(TIDY_ABSENT)
	@mkdir -p $(@D)
	@$(CUDA_TIDY) --quiet $< -- -x cuda -std=c++20 -I. --cuda-path=$(CUDA_ROOT) --cuda-host-only \
		-nocudalib -Wno-unknown-cuda-version -isystem $(CUDA_ROOT)/include/cccl \
		-isystem $(BUILD)/tidy/absent -fno-caret-diagnostics
	@touch $@

format: deps-lint
	@$(CLANG_FORMAT) -i $(LINT_FILES)
	@"$(VENV)/bin/ruff" check --quiet --select I --fix
	@"$(VENV)/bin/ruff" format --quiet
