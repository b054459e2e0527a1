# %%
import torch
from transformers import BertConfig, BertForSequenceClassification, get_linear_schedule_with_warmup, set_seed
set_seed(0)
config = BertConfig(vocab_size=50, hidden_size=16, num_hidden_layers=2, num_attention_heads=2, intermediate_size=32, num_labels=2)
model = BertForSequenceClassification(config)
for parameter in model.bert.embeddings.parameters():
    parameter.requires_grad = False
optimiser = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-3)
schedule = get_linear_schedule_with_warmup(optimiser, 2, 10)
ids = torch.randint(50, (8, 12))
batch = {"input_ids": ids, "labels": ids[:, 0] % 2}
for step in range(3):
    outputs = model(**batch)
    outputs.loss.backward()
    optimiser.step(); schedule.step(); optimiser.zero_grad()

# %%
print(outputs.loss, outputs["logits"][0])
for step in range(3):
    outputs = model(**batch)
    outputs.loss.backward()
    optimiser.step(); schedule.step(); optimiser.zero_grad()

# %%
with torch.no_grad():
    print(model.eval()(ids, output_hidden_states=True).hidden_states[-1].sum(), schedule.get_last_lr(), model.config is config)
