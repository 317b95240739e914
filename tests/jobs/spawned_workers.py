import time

import torch


class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 150

    def __getitem__(self, index):
        time.sleep(0.03)
        return torch.ones(2)


if __name__ == "__main__":
    model = torch.nn.Linear(2, 1)
    for batch in torch.utils.data.DataLoader(Slow(), num_workers=1, multiprocessing_context="spawn"):
        model(batch).sum().backward()
