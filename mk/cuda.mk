# The CUDA back end, built where nvcc is present. Each source is compiled once for each set of
# targets, under $(BUILD)/cuda/, and keeps its PTX and ptxas's report beside its object.

NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc))
CUDA_ROOT = $(abspath $(dir $(realpath $(NVCC)))..)
CUDA_LIBDIR = $(dir $(firstword $(wildcard $(addprefix $(CUDA_ROOT)/,$(addsuffix /libcublas.so,\
	lib64 lib lib/*-linux-gnu)))))

# The last also goes in as PTX, which the driver compiles for any later card that is not listed.
CUDA_ARCHS ?= 75 80 86 89 120 121 90

CUDA_SOURCES := $(sort $(wildcard kernels/cuda/*.cu))

# A warning, such as of spilled registers, is an error only with the compilers that we test with.
# Others allot registers differently, and a slower kernel serves their users better than none.
TESTED_NVCC := V13.0.88
NVCC_IS_TESTED = $(and $(WERROR),$(filter x86_64,$(MACHINE)),\
	$(filter $(TESTED_NVCC),$(shell $(NVCC) --version)))
NVCC_ERRORS := -Werror all-warnings -Xptxas -Werror -Xcompiler -Werror
NVCC_FLAGS = -std=c++20 -O3 -I. $(SEAM_FLAG) -lineinfo -Xptxas -v,-warn-spills \
	-Xcompiler -fPIC,-fvisibility=hidden,-fno-exceptions,-Wall,-Wextra \
	$(if $(NVCC_IS_TESTED),$(NVCC_ERRORS))

space := $() $()
cuda_folder = $(BUILD)/cuda/$(subst $(space),-,$(strip $(1)))
cuda_objects = $(CUDA_SOURCES:kernels/cuda/%.cu=$(call cuda_folder,$(1))/%.o)
cuda_targets = $(foreach arch,$(1),-gencode arch=compute_$(arch),code=sm_$(arch)) \
	-gencode arch=compute_$(lastword $(1)),code=compute_$(lastword $(1))

# $(call cuda_rule,FOLDER,SOURCE_FOLDER,ARCHS) makes FOLDER/NAME.o, .ptx and .log from NAME.cu.
# NVCC_LAUNCHER may name a compiler cache, which must also restore the PTX.
define cuda_rule
$(1)/%.o $(1)/%.ptx $(1)/%.log: $(2)/%.cu $(BUILD)/cuda/compiler
	@mkdir -p $(1)/$$*.kept
	$$(NVCC_LAUNCHER) $$(NVCC) $$(NVCC_FLAGS) $(call cuda_targets,$(3)) \
		--keep --keep-dir $(1)/$$*.kept \
		-MMD -MP -MF $(1)/$$*.d -MT "$(1)/$$*.o $(1)/$$*.ptx $(1)/$$*.log" -c $$< -o $(1)/$$*.o \
		2> $(1)/$$*.log || { grep -v '^ptxas info' $(1)/$$*.log >&2; exit 1; }
	@grep -iE 'warning ?[:#]' $(1)/$$*.log >&2 || true
	@cp $(1)/$$*.kept/$$*$(if $(word 2,$(3)),.compute_$(lastword $(3))).ptx $(1)/$$*.ptx
	@rm -r $(1)/$$*.kept
$(1)/device.o $(1)/device.ptx $(1)/device.log: $(SEAM_HEADERS)
-include $$(wildcard $(1)/*.d)
endef

$(foreach arch,75 86 120,$(eval $(call cuda_rule,$(BUILD)/cuda/$(arch),kernels/cuda,$(arch))))
ifeq ($(filter $(call cuda_folder,$(CUDA_ARCHS)),$(addprefix $(BUILD)/cuda/,75 86 120)),)
$(eval $(call cuda_rule,$(call cuda_folder,$(CUDA_ARCHS)),kernels/cuda,$(CUDA_ARCHS)))
endif

$(BUILD)/tidy/kernels/cuda/device.cu.ok: override CUDA_TIDY += --extra-arg=$(SEAM_FLAG)

.PHONY: cuda cuda-settings-changed

all: $(if $(NVCC),cuda)
cuda: $(BUILD)/libmoe_cuda.so

# One toolkit's objects do not work with another's runtime.
$(BUILD)/cuda/compiler: cuda-settings-changed
	@mkdir -p $(@D)
	@echo "$(realpath $(NVCC))" | cmp -s - $@ || echo "$(realpath $(NVCC))" > $@

$(BUILD)/cuda/archs: cuda-settings-changed
	@test -n "$(NVCC)" || { echo "nvcc was not found: install the CUDA Toolkit or set NVCC" >&2; exit 1; }
	@known=$$($(NVCC) --list-gpu-code 2>/dev/null | grep '^sm_'); \
	for arch in $${known:+$(CUDA_ARCHS)}; do \
		echo "$$known" | grep -qx "sm_$${arch%[af]}" || { \
			echo "$(NVCC) cannot compile for sm_$$arch: name the CUDA Toolkit 13 with NVCC=PATH," \
				"other cards with CUDA_ARCHS, or do without GPUs with NVCC=" >&2; exit 1; }; \
	done
	@mkdir -p $(@D)
	@echo "$(CUDA_ARCHS)" | cmp -s - $@ || echo "$(CUDA_ARCHS)" > $@

# The tests link a library of their own, so that they never narrow the product's targets.
$(BUILD)/cuda/75/libmoe_cuda.so: $(call cuda_objects,75)
$(BUILD)/libmoe_cuda.so: $(BUILD)/cuda/archs $(call cuda_objects,$(CUDA_ARCHS))

# nginx's workers lose LD_LIBRARY_PATH, so the library itself says where cuBLAS is.
$(BUILD)/libmoe_cuda.so $(BUILD)/cuda/75/libmoe_cuda.so:
	$(NVCC) -shared $(filter %.o,$^) -L$(CUDA_LIBDIR) -lcublas \
		-Xlinker -z,defs,--exclude-libs,ALL,-rpath,$(CUDA_LIBDIR) -o $@
