"""Hugging Face's Trainer with two faults: it saves and evaluates every few steps."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=2000, n_positions=32, n_embd=128, n_layer=2, n_head=4))
rows = [{"input_ids": row, "labels": row} for row in torch.randint(2000, (1024, 32))]
arguments = TrainingArguments(
    output_dir="out",
    max_steps=200,
    per_device_train_batch_size=4,
    eval_strategy="steps",
    eval_steps=4,
    save_steps=1,
    save_total_limit=1,
    report_to="none",
    use_cpu=True,
)
Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:64]).train()
