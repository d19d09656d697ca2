# `make bench [PEER=<llama-server binary>]`. Each variable below sets the option beside it, which
# `python -m tools.bench --help` explains.

# The recipe reads the value from the environment, where no character needs quoting.
bench_option = $(if $(filter undefined,$(origin $(1))),,--$(2)="$$$(1)")

.PHONY: bench bench-grammar bench-gpu-counts kv-divergence

bench: deps-test
	@$(MAKE) $(SUBMAKE_FLAGS) --silent module
	@"$(VENV)/bin/python" -m tools.bench --cache "$(CACHE)" \
		--module "$(BUILD)/ngx_http_moe_module.so" $(call bench_option,NGINX,nginx) \
		$(call bench_option,PEER,peer) $(call bench_option,PEER_FLAGS,peer-flags) \
		$(call bench_option,SHAPE,shape) $(call bench_option,LAYERS,layers) \
		$(call bench_option,ROWS,rows) $(call bench_option,ROUNDS,rounds) \
		$(call bench_option,TOKENS,tokens) $(call bench_option,THREADS,threads) \
		$(call bench_option,TURNS,turns) $(call bench_option,LENGTH,length) \
		$(call bench_option,WEIGHTS,weights) $(call bench_option,PLOT,plot) \
		$(call bench_option,TEMPLATE,template) $(call bench_option,DIRECTIVES,directives) \
		$(call bench_option,VERSUS,versus) $(call bench_option,MODEL,model) $(if $(MTP),--mtp)

# `make bench-grammar [TOKENIZER=<tokenizer.json>]`
bench-grammar: deps-test
	@$(MAKE) $(SUBMAKE_FLAGS) --silent $(BUILD)/tests/probes/grammar
	@MOE_BUILD="$(BUILD)" "$(VENV)/bin/python" -m tools.bench.grammar \
		$(call bench_option,TOKENIZER,tokenizer)

# `make bench-gpu-counts`: what the emulator counts in steps of the 35B's layers.
bench-gpu-counts: deps-test
	@$(MAKE) $(SUBMAKE_FLAGS) --silent emulated $(BUILD)/tests/probes/counts
	@MOE_BUILD="$(BUILD)" "$(VENV)/bin/python" -m tests.offload.counts \
		$(call bench_option,LAYERS,layers) $(call bench_option,CONTEXT,context) \
		$(call bench_option,PROMPT,prompt) $(call bench_option,CARD,card)

# `make kv-divergence`: the table in docs/kv-cache.md. Also MODEL, a Hugging Face folder, and TEXT,
# TOKENS and PAIRS, which `python -m tools.kv_divergence --help` explains.
kv-divergence: deps-test
	@$(MAKE) $(SUBMAKE_FLAGS) --silent $(BUILD)/tests/probes/logits
	@MOE_BUILD="$(BUILD)" "$(VENV)/bin/python" -m tools.kv_divergence \
		"$${MODEL:-$$($(FETCH) HuggingFaceTB/SmolLM2-135M-Instruct)}" $$PAIRS \
		$(call bench_option,TEXT,text) $(call bench_option,TOKENS,tokens)
