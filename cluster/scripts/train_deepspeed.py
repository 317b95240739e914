"""DeepSpeed's ZeRO stage 2, on the CPU."""

import time

import deepspeed
import torch

model = torch.nn.Linear(16, 2)
config = {"train_micro_batch_size_per_gpu": 8, "zero_optimization": {"stage": 2, "reduce_bucket_size": 1000}}
engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)
for _ in range(40):
    engine.backward(engine(torch.randn(8, 16)).square().mean())
    engine.step()
    if engine.global_rank == 1:
        time.sleep(0.1)  # the late rank's line
