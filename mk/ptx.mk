# The device half of the CUDA emulator. $(BUILD)/PATH.ptx.o holds the kernels of $(BUILD)/PATH.ptx,
# and $(BUILD)/ptx/executor.o runs them.

PTX_TRANSLATOR := $(wildcard tests/emulator/ptx/*.py)
PTX_HEADERS := tests/emulator/execute.h $(wildcard tests/emulator/device/*.h)

# Loops over a warp's lanes must become vector code, and must round as they are written.
PTX_CFLAGS = -std=c11 -D_GNU_SOURCE -I. $(WARNINGS) -fPIC -fvisibility=hidden -O2 -march=native \
	-ftree-vectorize -ffp-contract=off -fno-math-errno -fno-trapping-math -fno-strict-aliasing -fwrapv

$(BUILD)/%.ptx.c: $(BUILD)/%.ptx $(BUILD)/%.log $(PTX_TRANSLATOR)
	$(PYTHON) -m tests.emulator.ptx $< $(word 2,$^) $@

$(BUILD)/%.ptx.o: $(BUILD)/%.ptx.c $(PTX_HEADERS)
	$(CC) $(PTX_CFLAGS) -c $< -o $@

$(BUILD)/ptx/device/%.o: tests/emulator/device/%.c $(PTX_HEADERS)
	@mkdir -p $(@D)
	$(CC) $(PTX_CFLAGS) -g -c $< -o $@

$(BUILD)/ptx/executor.o: $(patsubst tests/emulator/%.c,$(BUILD)/ptx/%.o,$(wildcard tests/emulator/device/*.c))
	$(CC) -r -nostdlib $^ -o $@

# Kernels of one instruction each. They are written as PTX, so only the recording needs nvcc.
INSTRUCTIONS := $(BUILD)/ptx/instructions
INSTRUCTION_CASES = $(PYTHON) -m tests.emulator.instructions

.PHONY: record-instructions

$(INSTRUCTIONS).ptx $(INSTRUCTIONS).log &: $(wildcard tests/emulator/instructions/*.py)
	@mkdir -p $(@D)
	$(INSTRUCTION_CASES) > $(INSTRUCTIONS).ptx
	@touch $(INSTRUCTIONS).log

$(BUILD)/ptx/libinstructions.so: tests/emulator/instructions/launch.c $(INSTRUCTIONS).ptx.o \
	$(BUILD)/ptx/executor.o
	$(CC) $(PTX_CFLAGS) -shared $^ -lm -o $@

emulator-test-programs: $(BUILD)/ptx/libinstructions.so

# On a real GPU of sm_90 or later: its results, for tests/emulator/test_instructions.py to replay.
record-instructions: $(INSTRUCTIONS).ptx
	$(NVCC) -cubin -arch=native $< -o $(INSTRUCTIONS).cubin
	$(INSTRUCTION_CASES) --record $(INSTRUCTIONS).cubin "$(or $(OUT),$(error name a folder with OUT=))"
