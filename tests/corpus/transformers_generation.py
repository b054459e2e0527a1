# %%
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast
torch.manual_seed(0)
words = "<unk> <end> the a gpu job waits runs ends for".split()
core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>"))
core.pre_tokenizer = pre_tokenizers.Whitespace()
tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, unk_token="<unk>", pad_token="<end>")
model = GPT2LMHeadModel(GPT2Config(vocab_size=10, n_embd=16, n_layer=1, n_head=2, n_positions=32, bos_token_id=1, eos_token_id=1, pad_token_id=1)).eval()
prompt = tokenizer("the job waits", return_tensors="pt")
with torch.inference_mode():
    first = model(prompt.input_ids, use_cache=True, output_hidden_states=True)

# %%
with torch.inference_mode():
    second = model(first.logits[:, -1:].argmax(-1), past_key_values=first.past_key_values, output_hidden_states=True)
print(second.logits[0, 0, :3], len(second.hidden_states), model.lm_head.weight is model.transformer.wte.weight)
tokenizer.decode(model.generate(prompt.input_ids, attention_mask=prompt.attention_mask, do_sample=True, max_new_tokens=8)[0])
