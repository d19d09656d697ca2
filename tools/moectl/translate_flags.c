#include "tools/moectl/translate_flags.h"

#include <string.h>

#include "engine/base/numbers.h"
#include "engine/base/str.h"

/* clang-format off */
#define SETS(what, flags) {.topic = (what), .names = (flags)}
#define SETS_TO(what, value, flags) {.topic = (what), .text = (value), .names = (flags)}
#define NOT_NEEDED(why, flags) {.kind = UNNEEDED, .text = (why), .names = (flags)}
#define NOT_SUPPORTED(why, flags) {.kind = UNSUPPORTED, .text = (why), .names = (flags)}

static const flag_group groups[] = {
    SETS(MODEL, "m= model="),
    SETS(ALIAS, "a= alias="),
    SETS(CONTEXT, "c= ctx-size="),
    SETS(PARALLEL, "np= parallel= LLAMA_ARG_N_PARALLEL="),
    SETS(KEY_TYPE, "ctk= cache-type-k="),
    SETS(VALUE_TYPE, "ctv= cache-type-v="),
    SETS(TEMPLATE, "chat-template-file="),
    SETS(TEMPERATURE, "temp= temperature="),
    SETS(TOP_K, "top-k="),
    SETS(TOP_P, "top-p="),
    SETS(MIN_P, "min-p="),
    SETS(PRESENCE, "presence-penalty="),
    SETS(FREQUENCY, "frequency-penalty="),
    SETS(REPETITION, "repeat-penalty="),
    SETS(REASONING, "rea? reasoning?"),
    SETS(THINKING_BUDGET, "reasoning-budget= LLAMA_ARG_THINK_BUDGET="),
    SETS(TEMPLATE_VARIABLES, "chat-template-kwargs= LLAMA_CHAT_TEMPLATE_KWARGS="),
    SETS(SPECULATION, "spec-type= spec-stage="),
    SETS_TO(SPECULATION, "mtp", "mtp multi-token-prediction"),
    SETS_TO(SPECULATION, "none", "no-mtp no-multi-token-prediction"),
    SETS(DRAFT_DEPTH, "spec-draft-n-max= draft= draft-n= draft-max="),
    SETS(DRAFT_MODEL, "md= model-draft= spec-draft-model="),
    SETS(TOWER, "mm= mmproj="),
    SETS_TO(VISION, "on", "mmproj-auto"),
    SETS_TO(VISION, "off", "no-mmproj no-mmproj-auto"),
    SETS(IMAGE_TOKENS, "image-max-tokens="),
    SETS(CACHE_RAM, "cram= cache-ram="),
    SETS_TO(PROMPT_CACHE, "on", "cache-prompt"),
    SETS_TO(PROMPT_CACHE, "off", "no-cache-prompt"),
    SETS(SAVED_SLOTS, "slot-save-path="),
    SETS(DEVICES, "dev= device="),
    SETS(MAIN_CARD, "mg= main-gpu="),
    SETS(SPLIT_MODE, "sm= split-mode="),
    SETS(SHARES, "ts= tensor-split="),
    SETS(GPU_LAYERS, "ngl= gpu-layers= n-gpu-layers="),
    SETS(CPU_EXPERTS, "ncmoe= n-cpu-moe="),
    SETS_TO(CPU_EXPERTS, "all", "cmoe cpu-moe"),
    SETS(TENSOR_OVERRIDE, "ot= override-tensor="),
    SETS_TO(KV_OFFLOAD, "on", "kvo kv-offload"),
    SETS_TO(KV_OFFLOAD, "off", "nkvo no-kv-offload"),
    SETS_TO(TOWER_OFFLOAD, "on", "mmproj-offload"),
    SETS_TO(TOWER_OFFLOAD, "off", "no-mmproj-offload"),
    SETS(THREADS, "t= threads="),
    SETS(BATCH_THREADS, "tb= threads-batch="),
    SETS(BATCH, "b= batch-size= LLAMA_ARG_BATCH="),
    SETS(MICRO_BATCH, "ub= ubatch-size= LLAMA_ARG_UBATCH="),
    SETS(MLOCK, "mlock"),
    SETS(HOST, "host="),
    SETS(PORT, "port="),
    SETS(PREFIX, "api-prefix="),
    SETS(STATIC_FILES, "path= LLAMA_ARG_STATIC_PATH="),
    SETS(API_KEY, "api-key= LLAMA_API_KEY="),
    SETS(API_KEY_FILE, "api-key-file="),
    SETS(CERTIFICATE, "ssl-cert-file="),
    SETS(CERTIFICATE_KEY, "ssl-key-file="),
    SETS(TIMEOUT, "to= timeout="),
    SETS(METRICS, "metrics LLAMA_ARG_ENDPOINT_METRICS"),
    SETS(LOG_FILE, "log-file= LLAMA_LOG_FILE="),
    SETS(VISIBLE_CARDS, "CUDA_VISIBLE_DEVICES="),

    NOT_NEEDED("it only prints something", "h help usage version license cl cache-list "
        "completion-bash"),
    NOT_NEEDED("\"moectl plan\" shows the cards and the plan without loading anything",
        "list-devices dry-run"),
    NOT_NEEDED("cards are always numbered as nvidia-smi numbers them", "CUDA_DEVICE_ORDER="),
    NOT_NEEDED("attention is always fused", "fa? flash-attn? no-fa no-flash-attn amb= "
        "attention-max-batch="),
    NOT_NEEDED("the model's Jinja template is always used, and its tool calls are parsed",
        "jinja peg ptcall parallel-tool-calls no-skip-chat-parsing"),
    NOT_NEEDED("weights are mapped, read in at the start and locked where there is room",
        "mmap no-mmap dio direct-io ndio no-direct-io thp transparent-huge-pages no-host "
        "defer-experts prefetch-experts prefetch-experts-threads="),
    NOT_NEEDED("weights are used as the file has them", "repack nr no-repack rtr run-time-repack "
        "mqkv merge-qkv muge merge-up-gate-experts mtprot= mtp-requantize-output-tensor="),
    NOT_NEEDED("the plan always fits the memory; \"gpu_memory\" keeps more of a card free",
        "fit? fitt= fit-target= fitc= fit-ctx= fit-margin= gfm= gpu-fit-margin= wgt= "
        "worst-graph-tokens= mea= max-extra-alloc= max-gpu="),
    NOT_NEEDED("the engine chooses its kernels, and what to send to a card",
        "op-offload no-op-offload op= offload-policy= no-ooae no-offload-only-active-experts fmoe "
        "fused-moe no-fmoe no-fused-moe no-fug no-fused-up-gate no-mmad no-fused-mul-multiadd gr "
        "graph-reuse no-gr no-graph-reuse rcache rope-cache fdn= fused-delta-net= cuda= "
        "cuda-params= smf16 split-mode-f16 smf32 split-mode-f32 grt= graph-reduce-type= gap= "
        "graph-attn-precision= smgs split-mode-graph-scheduling sas scheduler-async mtmd-kq-type= "
        "bs backend-sampling"),
    NOT_NEEDED("threads sleep when idle, and all work shares them", "poll= poll-batch= tm= "
        "threads-mtmd="),
    NOT_NEEDED("requests are always batched, and share one paged KV cache",
        "cb cont-batching nocb no-cont-batching kvu kv-unified no-kvu no-kv-unified dt= "
        "defrag-thold= ns= sequences="),
    NOT_NEEDED("prompts and recurrent states are saved and found again by themselves",
        "ctxcp= ctx-checkpoints= swa-checkpoints= cpent= checkpoint-every-n-tokens= "
        "LLAMA_ARG_CHECKPOINT_EVERY_NT= ctx-ckpt= ctx-ckpt-i= ctx-checkpoints-interval= "
        "ctx-ckpt-t= ctx-checkpoints-tolerance= ctx-ckpt-e= ctx-checkpoints-eviction= "
        "cache-idle-slots no-cache-idle-slots cache-reuse= sps= slot-prompt-similarity= crs= "
        "cache-ram-similarity= cram-n-min= cache-ram-n-min= reasoning-tokens= prompt-cache= "
        "prompt-cache-all prompt-cache-ro"),
    NOT_NEEDED("input is never dropped", "no-context-shift"),
    NOT_NEEDED("no supported architecture uses it", "swa-full swa-compress mla= mla-use= dsa fidx "
        "fused-indexer-topk dsatk= dsa-top-k= ictk= indexer-cache-type-k= ger "
        "grouped-expert-routing"),
    NOT_NEEDED("drafts are made where they pay, on the model's own devices and threads",
        "spec-default spec-autotune spec-draft-n-min= draft-min= draft-n-min= spec-draft-p-split= "
        "draft-p-split= ps= p-split= spec-draft-p-min= draft-p-min= spec-ckpt-mode= "
        "recurrent-ckpt-mode= draft-params= cd= ctx-size-draft= "
        "spec-draft-type-k= ctkd= cache-type-k-draft= LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_K= "
        "spec-draft-type-v= ctvd= cache-type-v-draft= LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_V= "
        "spec-draft-threads= td= threads-draft= spec-draft-threads-batch= tbd= "
        "threads-batch-draft= spec-draft-cpu-mask= Cd= cpu-mask-draft= spec-draft-cpu-range= Crd= "
        "cpu-range-draft= spec-draft-cpu-strict= cpu-strict-draft= spec-draft-prio= prio-draft= "
        "spec-draft-poll= poll-draft= spec-draft-cpu-mask-batch= Cbd= cpu-mask-batch-draft= "
        "spec-draft-cpu-strict-batch= cpu-strict-batch-draft= spec-draft-prio-batch= "
        "prio-batch-draft= spec-draft-poll-batch= poll-batch-draft= spec-draft-override-tensor= "
        "otd= override-tensor-draft= spec-draft-cpu-moe cmoed cpu-moe-draft spec-draft-n-cpu-moe= "
        "spec-draft-ncmoe= ncmoed= n-cpu-moe-draft= spec-draft-device= devd= device-draft= "
        "spec-draft-ngl= ngld= gpu-layers-draft= n-gpu-layers-draft= "
        "spec-ngram-mod-n-min= spec-ngram-mod-n-max= spec-ngram-mod-n-match= "
        "spec-ngram-simple-size-n= spec-ngram-simple-size-m= spec-ngram-simple-min-hits= "
        "spec-ngram-map-k-size-n= spec-ngram-map-k-size-m= spec-ngram-map-k-min-hits= "
        "spec-ngram-map-k4v-size-n= spec-ngram-map-k4v-size-m= spec-ngram-map-k4v-min-hits= "
        "spec-ngram-size-n= spec-ngram-size-m= spec-ngram-min-hits= suffix-pattern-len= "
        "suffix-max-depth="),
    NOT_NEEDED("the engine is ready when it has loaded, and always reports timings",
        "warmup no-warmup perf no-perf"),
    NOT_NEEDED("nothing is ever downloaded", "offline LLAMA_OFFLINE hft= hf-token= HF_TOKEN= "
        "LLAMA_CACHE="),
    NOT_NEEDED("error_log and access_log say what is logged",
        "v verbose log-verbose lv= verbosity= log-verbosity= log-disable log-enable log-colors? "
        "log-prefix no-log-prefix log-timestamps no-log-timestamps log-format= log-test log-new "
        "log-append minilog ld= logdir= verbose-prompt dkvc dump-kv-cache LLAMA_LOG_COLORS= "
        "LLAMA_LOG_VERBOSITY= LLAMA_LOG_PREFIX= LLAMA_LOG_TIMESTAMPS="),
    NOT_NEEDED("nginx's workers serve HTTP", "threads-http= reuse-port"),
    NOT_NEEDED("a stream always ends as its API says", "send-done"),
    NOT_NEEDED("the location with moe_ui serves the chat page; delete it to have none",
        "ui webui? no-ui no-webui no-ui-mcp-proxy no-webui-mcp-proxy"),
    NOT_NEEDED("/status shows the load, and no route shows another's prompt",
        "slots no-slots LLAMA_ARG_ENDPOINT_SLOTS"),
    NOT_NEEDED("thoughts always come apart from the answer, in reasoning_content",
        "reasoning-format= LLAMA_ARG_THINK="),
    NOT_NEEDED("in chat, a last assistant message is always a finished turn",
        "no-prefill-assistant"),
    NOT_NEEDED("it is for one of llama.cpp's other programs",
        "e escape no-escape p= prompt= f= file= in-file= bf= binary-file= no-display-prompt co "
        "color ptc= print-token-count= cnv conversation i interactive if interactive-first mli "
        "multiline-input in-prefix-bos in-prefix= in-suffix= simple-io image= audio= chunks= "
        "all-logits perplexity save-all-logits= kl-divergence kl-divergence-base= hellaswag "
        "hellaswag-tasks= winogrande winogrande-tasks= multiple-choice multiple-choice-tasks= "
        "ppl-stride= ppl-output-type= context-file= chunk-size= chunk-separator= junk= pos= o= "
        "output= output-file= output-draft= draft-output= draft-output-file= ofreq= "
        "output-frequency= save-frequency= process-output no-ppl chunk= from-chunk= "
        "output-tensor-name= pps npp= ntg= npl= nrep= n-repetitions= wb warmup-batch "
        "output-format= positive-file= negative-file= pca-batch= pca-iter= method= "
        "sweep-memory sweep-stride="),

    NOT_SUPPORTED("the server downloads nothing; fetch the file and name it below",
        "hf= hfr= hf-repo= hff= hf-file= mu= model-url= dr? docker-repo= mmu= mmproj-url= "
        "embd-gemma-default fim-qwen-1.5b-default fim-qwen-3b-default fim-qwen-7b-default "
        "fim-qwen-7b-spec fim-qwen-14b-spec fim-qwen-30b-default gpt-oss-20b-default "
        "gpt-oss-120b-default vision-gemma-4b-default vision-gemma-12b-default"),
    NOT_SUPPORTED("start nginx itself under taskset, numactl or nice",
        "C= cpu-mask= Cr= cpu-range= cpu-strict= prio= Cb= cpu-mask-batch= Crb= cpu-range-batch= "
        "cpu-strict-batch= prio-batch= numa="),
    NOT_SUPPORTED("a request sets this itself, as max_tokens", "n= predict= n-predict="),
    NOT_SUPPORTED("a request sets this itself, as seed, stop, ignore_eos or logit_bias",
        "s= seed= r= reverse-prompt= ignore-eos l= logit-bias="),
    NOT_SUPPORTED("a request can hold its reply to a JSON schema, with response_format",
        "grammar= grammar-file= j= json-schema= jf= json-schema-file="),
    NOT_SUPPORTED("sampling has temperature, top_k, top_p, min_p and three penalties, in one order",
        "samplers= sampler-seq= sampling-seq= top-nsigma= top-n-sigma= xtc-probability= "
        "xtc-threshold= typical= typical-p= tfs= repeat-last-n= penalize-nl dry-multiplier= "
        "dry-base= dry-allowed-length= dry-penalty-last-n= dry-sequence-breaker= adaptive-target= "
        "adaptive-decay= adaptive-updt-w-cur dynatemp-range= dynatemp-exp= mirostat= mirostat-lr= "
        "mirostat-ent= banned-string-file= banned-n= allowlist-unicode-rule= allowlist-pieces= "
        "allowlist-keyword= allowlist-keyword-delay= expiring-logit-bias-file= "
        "cfg-negative-prompt= cfg-negative-prompt-file= cfg-scale="),
    NOT_SUPPORTED("a prompt that does not fit is refused, never shortened", "context-shift? keep="),
    NOT_SUPPORTED("RoPE and YaRN are as the model's file states them",
        "rope-scaling= LLAMA_ARG_ROPE_SCALING_TYPE= rope-scale= rope-freq-base= rope-freq-scale= "
        "yarn-orig-ctx= yarn-ext-factor= yarn-attn-factor= yarn-beta-slow= yarn-beta-fast= gan= "
        "grp-attn-n= gaw= grp-attn-w="),
    NOT_SUPPORTED("the model runs as its file states", "okv= override-kv= ser= "
        "smart-expert-reduction="),
    NOT_SUPPORTED("a file's header and shapes are checked, but not its values", "check-tensors vq "
        "validate-quants"),
    NOT_SUPPORTED("all layers have one KV type; tbq4 and tbq3 are the rotated ones",
        "khad k-cache-hadamard vhad v-cache-hadamard ctk-first= cache-type-k-first= ctk-last= "
        "cache-type-k-last= ctv-first= cache-type-v-first= ctv-last= cache-type-v-last="),
    NOT_SUPPORTED("merge the adapter or the vector into the model's file",
        "lora= lora-scaled=? lora-init-without-apply control-vector= control-vector-scaled=? "
        "control-vector-layer-range=="),
    NOT_SUPPORTED("drafts come from the MTP block or from the context",
        "spec-draft-hf= hfd= hfrd= hf-repo-draft= LLAMA_ARG_SPEC_DRAFT_HF_REPO= spec-replace== "
        "lcs= lookup-cache-static= lcd= lookup-cache-dynamic= suffix-corpus="),
    NOT_SUPPORTED("there are no routes for embeddings, reranking, infill or speech",
        "embedding embeddings rerank reranking pooling= attention= embd-normalize= "
        "embd-output-format= embd-separator= infill spm-infill mv= model-vocoder= hfv= hfrv= "
        "hf-repo-v= hffv= hf-file-v= tts-use-guide-tokens"),
    NOT_SUPPORTED("put the Jinja source in a file, and name that with \"template\"",
        "chat-template="),
    NOT_SUPPORTED("chat always uses the template and parses the reply; /completions does neither",
        "no-jinja skip-chat-parsing prefill-assistant sp special"),
    NOT_SUPPORTED("a request brings its own system text", "spf= system-prompt-file="),
    NOT_SUPPORTED("the words that end a thought cannot be chosen",
        "reasoning-budget-message= LLAMA_ARG_THINK_BUDGET_MESSAGE="),
    NOT_SUPPORTED("the least size of an image cannot be chosen", "image-min-tokens="),
    NOT_SUPPORTED("images come inside the request", "media-path="),
    NOT_SUPPORTED("the server runs no tools and stores no chats",
        "tools= ui-mcp-proxy webui-mcp-proxy sql-save-file= sqlite-zstd-ext-file="),
    NOT_SUPPORTED("the page keeps its settings in the browser",
        "ui-config= webui-config= ui-config-file= webui-config-file="),
    NOT_SUPPORTED("settings change by a reload", "props LLAMA_ARG_ENDPOINT_PROPS"),
    NOT_SUPPORTED("each model has a moe_model block, and stays loaded",
        "models-dir= models-preset= models-max= models-autoload no-models-autoload "
        "sleep-idle-seconds="),
    NOT_SUPPORTED("a model has only a name and aliases", "tags="),
    NOT_SUPPORTED("a model runs on one machine; nginx's upstream spreads requests over several",
        "rpc="),
};
/* clang-format on */

flag find_flag(const char *name)
{
    for (int i = 0; i < MOE_COUNT(groups); i++) {
        for (const char *at = groups[i].names; *at; at += strspn(at, " ")) {
            const moe_str entry = {at, strcspn(at, "=? ")};
            const char *marks = at + entry.size;
            if (moe_str_is(entry, name))
                return (flag){&groups[i], (int)strspn(marks, "="), (int)strspn(marks, "=?")};
            at += strcspn(at, " ");
        }
    }
    return (flag){0};
}
