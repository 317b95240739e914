"""The table of remedies. The first that fits is taken, and its words must be true of any line that it fits."""

from . import data_usage as data
from . import tensor_usage as tensors
from .usage import MANY, Remedy


def _aten(*names: str) -> tuple[str, ...]:
    return tuple(f"aten::{name}" for name in names)


_CHOICE = ("numpy.RandomState.choice", "numpy.Generator.choice")
_PRODUCTS = _aten(*tensors.PRODUCTS, "MmBackward0", "BmmBackward0")

REMEDIES: tuple[Remedy, ...] = (
    # pandas
    Remedy(
        "frame-apply-by-row",
        ("pandas.DataFrame.apply",),
        "apply(axis=1) builds a Series for every row. Compute on whole columns, or loop over a zip() of them.",
        data.applies_by_row,
    ),
    Remedy(
        "dates-one-by-one",
        ("pandas.to_datetime", "pandas.Series.apply", "pandas.Series.map"),
        "Dates are parsed one at a time. Give pd.to_datetime() the whole column, once.",
        data.parses_single_dates,
    ),
    Remedy(
        "frame-iterrows",
        ("pandas.iterrows", "pandas.DataFrame.iterrows"),
        "iterrows() builds a Series for every row. Loop over itertuples(), or over a zip() of the columns.",
    ),
    Remedy(
        "frame-filter-per-key",
        (*data.FRAME_READS, "pandas.*.new_method", "pandas.*.__eq__"),
        "A whole column is compared for every key. Find each key's rows once, with groupby(column).indices.",
        data.filters_by_key,
    ),
    Remedy(
        "frame-grown-by-concat",
        ("pandas.concat", "pandas.DataFrame._append", "pandas.DataFrame.append"),
        "Each concat copies all the rows so far. Collect them in a list, and make the DataFrame once at the end.",
        data.grows,
    ),
    Remedy(
        "frame-values-per-item",
        ("pandas.DataFrame.values", "pandas.DataFrame.to_numpy"),
        "The whole DataFrame becomes an array each time that a part is read. Call to_numpy() once and keep the array.",
        data.converts_whole_frame,
    ),
    Remedy(
        "frame-row-by-row",
        data.FRAME_READS,
        "pandas is slow at reading one row or cell at a time. Take the columns out once with to_numpy(), and index "
        "those.",
        data.reads_single_rows,
    ),
    # NumPy
    Remedy(
        "choice-from-list",
        _CHOICE,
        "NumPy's choice() converts the whole list to an array on every call. Use random.choice() or random.sample(), "
        "or keep the items in an array.",
        data.chooses_from_list,
        changes_results=True,
    ),
    Remedy(
        "choice-with-weights",
        _CHOICE,
        "choice(p=...) adds up all the weights on every call. While they stay the same, draw many at once with size=, "
        "or keep their cumsum() and draw with searchsorted().",
        data.chooses_by_weights,
        changes_results=True,
    ),
    Remedy(
        "choice-without-replacement",
        ("numpy.RandomState.choice",),
        "np.random.choice(replace=False) shuffles the whole population, however few it draws. To draw a few, use the "
        "choice() of a np.random.default_rng().",
        lambda usage: usage.passes("choice", "replace", False) and not usage.passes("choice", "p"),
        changes_results=True,
    ),
    Remedy(
        "array-grown-by-append",
        tuple(f"numpy.{name}" for name in ("append", "concatenate", "vstack", "hstack", "column_stack", "insert")),
        "Each join copies everything so far. Collect the pieces in a list, and call np.concatenate() once at the end.",
        data.grows,
    ),
    Remedy(
        "vectorize-lookup",
        ("numpy.vectorize.__call__",),
        "np.vectorize() calls Python for every element. Use array operations, such as np.where() or indexing a look-up"
        " array.",
    ),
    Remedy(
        "argsort-for-a-few",
        ("numpy.argsort", "numpy.sort", "numpy.ndarray.argsort"),
        "Everything is sorted to keep a few. Pick those with np.argpartition() or np.partition(), and sort only them.",
        lambda usage: data.keeps_a_few(usage, "argsort", "sort"),
    ),
    Remedy(
        "npz-read-per-item",
        ("numpy.NpzFile.__getitem__",),
        "Every archive[key] reads the whole array from the .npz again. Take each array out once and keep it.",
        data.rereads_archive,
    ),
    Remedy(
        "npy-loaded-for-a-slice",
        ("numpy.load",),
        'The whole file is read for a few rows. Pass mmap_mode="r" to np.load(), which reads only the part you index.',
        data.loads_for_a_slice,
    ),
    Remedy(
        "text-parsed-per-item",
        ("numpy.loadtxt", "numpy.genfromtxt"),
        "Parsing numbers from text is slow. Convert the files once with np.save(), and read those with np.load().",
    ),
    Remedy(
        "array-searched-per-key",
        (),
        "The whole array is compared for every key. Build a dict from each key to its positions once, and look there.",
        data.searches_an_array,
    ),
    Remedy(
        "isin-on-objects",
        ("numpy.isin", "numpy.in1d"),
        "If these are Python objects, such as strings from pandas, isin() compares every pair. Test against a set, or "
        "use pandas' own isin().",
        lambda usage: all(value.dtype == "object" for value in usage.given if value.is_array),
    ),
    # Python's own containers
    Remedy(
        "list-index-lookup",
        ("list.index", "tuple.index"),
        "index() searches from the start each time. Keep a dict from each item to its position.",
        data.looks_up_positions,
    ),
    Remedy(
        "list-pop-front",
        ("list.pop",),
        "pop(0) moves every item of the list. Overwrite the oldest slot instead, or use a deque if you never index it.",
        data.pops_the_front,
    ),
    Remedy(
        "deque-sampled",
        ("random.Random.sample", "random.Random.choices", "random.Random.choice"),
        "Indexing a deque walks through it. Keep a large buffer in a list, and overwrite its oldest slot.",
        data.samples_a_deque,
        changes_results=True,
    ),
    Remedy(
        "lists-joined-by-sum",
        ("sum",),
        "sum() copies everything so far for each list. Flatten with itertools.chain.from_iterable().",
        data.sums_lists,
    ),
    Remedy(
        "deepcopy-per-item",
        ("copy.deepcopy",),
        "deepcopy() visits every value of the record in Python. Copy only the parts that you change.",
        data.copies_records,
    ),
    # Pillow and h5py
    Remedy(
        "jpeg-decoded-in-full",
        ("PIL.*", "torchvision.Resize", "torchvision.resize"),
        'A large JPEG is decoded in full and then shrunk. Call image.draft("RGB", size) right after opening it, or '
        "store smaller copies.",
        data.decodes_to_shrink,
        changes_results=True,
    ),
    Remedy(
        "resize-from-large",
        ("PIL.Image.resize",),
        "The image is shrunk several times over in one pass. Pass reducing_gap=2.0 to resize(), or store smaller "
        "copies.",
        data.shrinks_far,
        changes_results=True,
    ),
    Remedy(
        "png-saved-small",
        ("PIL.*.save",),
        "If the pictures are only for looking at, switch them off or save fewer. Otherwise pass compress_level=1 to "
        "save(): compressing the PNG takes the time.",
        lambda usage: usage.sampled_in("PIL/PngImagePlugin") and not usage.passes("save", "compress_level"),
    ),
    Remedy(
        "pixels-through-python",
        ("PIL.*.getpixel", "PIL.*.putpixel"),
        "Pixels are handled one at a time. Convert the image with np.array(image), and work on the whole array.",
        lambda usage: usage.often("PIL.*pixel"),
    ),
    Remedy(
        "hdf5-opened-per-item",
        ("h5py.File*",),
        "The same HDF5 file is opened again and again. Open it on first use, once in each worker, and keep both the "
        "file and its datasets.",
        data.reopens_hdf5,
    ),
    Remedy(
        "hdf5-looked-up-per-item",
        ("h5py.File.__getitem__", "h5py.Group.__getitem__"),
        "file[name] opens the HDF5 dataset anew each time. Look it up once and keep it.",
        data.looks_up_one_dataset,
    ),
    # tokenizers and transformers
    Remedy(
        "vocab-fetched-per-token",
        ("tokenizers.*.get_vocab", "transformers.*.get_vocab", "transformers.*.vocab"),
        "The tokenizer builds its whole vocabulary for every get_vocab() or .vocab. Fetch it once and keep the dict.",
        lambda usage: usage.in_steps or usage.runs >= MANY,
    ),
    Remedy(
        "tokenizer-loaded-per-batch",
        ("*from_file", "*from_pretrained"),
        "The tokenizer is loaded again and again. Load it once, outside the function that uses it.",
        data.loads_a_tokenizer,
    ),
    Remedy(
        "tokenized-one-by-one",
        data.TOKENIZING,
        "Texts are tokenized one at a time. Give the tokenizer a list of them in one call: a batch in the collate "
        "function, or all of them before training.",
        data.tokenizes_single_texts,
    ),
    # torch, for data and bookkeeping
    Remedy(
        "tensor-from-list-of-arrays",
        ("torch.tensor", "torch.as_tensor", "torch.Tensor", "torch.*Tensor"),
        "torch reads a list of arrays number by number. Join them with np.stack() first, and convert that.",
        data.converts_list_of_arrays,
    ),
    Remedy(
        "tensor-dataset-per-item",
        (),
        "A TensorDataset is read row by row, and the rows are stacked again. Fetch whole batches: give the DataLoader "
        "sampler=BatchSampler(...) and batch_size=None.",
        tensors.fetches_single_rows,
    ),
    Remedy(
        "builtin-sum-of-tensor",
        ("sum", "max", "min", "any", "all"),
        "Python's built-ins take a tensor apart element by element. Use the tensor's own sum(), max(), min(), any() or"
        " all().",
        tensors.reduces_in_python,
    ),
    Remedy(
        "counted-in-a-loop",
        (),
        "A tensor is counted into one element at a time. Count with one torch.bincount(), of row * columns + column "
        "for a matrix.",
        data.counts_one_by_one,
    ),
    Remedy(
        "tensor-read-by-element",
        (),
        "A tensor is read one element at a time. Call tolist() once before the loop, and index that.",
        tensors.reads_elements,
    ),
    Remedy(
        "tensor-grown-by-cat",
        _aten("cat", "concat", "concatenate", "vstack", "hstack"),
        "Each cat copies everything so far. Collect the tensors in a list, and call torch.cat() once at the end.",
        data.grows,
    ),
    Remedy(
        "randperm-for-a-few",
        _aten("randperm"),
        "Every index is shuffled to keep a few. Draw them with random.sample(range(n), k), or with torch.randint() if "
        "they may repeat.",
        lambda usage: data.keeps_a_few(usage, "randperm"),
        changes_results=True,
    ),
    Remedy(
        "sort-for-a-few",
        _aten("sort", "argsort"),
        "Everything is sorted to keep a few. Use topk().",
        lambda usage: data.keeps_a_few(usage, "argsort", "sort"),
    ),
    Remedy(
        "one-hot-from-eye",
        ("aten::eye", "numpy.eye", "numpy.identity"),
        "A whole identity matrix is built to take rows from. Use F.one_hot(), or set the ones in an array of zeros.",
        data.indexes_an_identity,
    ),
    Remedy(
        "unique-rows",
        ("torch.unique", "torch.Tensor.unique", "aten::unique_dim"),
        "unique(dim=...) compares rows one pair at a time. Pack each row into one integer, such as a * n + b, and call"
        " unique() without dim.",
        tensors.has_short_integer_rows,
    ),
    # torch, for models and losses
    Remedy(
        "sliced-per-step",
        _aten("SelectBackward0", "SliceBackward0"),
        "The backward pass of each x[:, t] fills a gradient as large as all of x. Replace the loop with one slice, "
        "index or mask, or else unbind() the tensor once and loop over the parts.",
        tensors.slices_one_tensor,
    ),
    Remedy(
        "written-per-step",
        _aten("CopySlices"),
        "The backward pass of each out[:, t] = ... copies the gradient of all of out. Replace the loop with one "
        "assignment by index or mask, or else collect the parts in a list and stack() them once.",
        tensors.writes_parts,
    ),
    Remedy(
        "rows-gathered-by-index",
        _aten("index", "IndexBackward0"),
        "Use x.index_select(0, index) instead of x[index]: on a CPU it is faster, above all in the backward pass.",
        tensors.gathers_rows,
    ),
    Remedy(
        "distances-by-broadcast",
        (),
        "Broadcasting stores the difference of every pair of rows. torch.cdist() gives the distances without it, and "
        "rounds small ones differently.",
        tensors.subtracts_every_pair,
        changes_results=True,
    ),
    Remedy(
        "cosine-by-broadcast",
        (),
        "cosine_similarity() is broadcast over every pair of rows. F.normalize() both sides, and multiply the two "
        "matrices.",
        tensors.compares_every_pair,
    ),
    Remedy(
        "diagonal-of-product",
        _PRODUCTS,
        "A whole matrix product is computed for its diagonal. For that of a @ b.T, write (a * b).sum(-1).",
        tensors.keeps_the_diagonal,
    ),
    Remedy(
        "product-with-diagonal",
        _PRODUCTS,
        "A diagonal matrix is multiplied as a dense one. Scale by broadcasting: d[:, None] * x for rows, x * d for "
        "columns.",
        tensors.multiplies_by_diagonal,
    ),
    Remedy(
        "inverse-then-product",
        _aten("inverse", "linalg_inv", "LinalgInvExBackward0"),
        "A matrix is inverted only to be multiplied by. Use torch.linalg.solve(), with left=False if the inverse is on"
        " the right.",
        tensors.multiplies_by_inverse,
    ),
    Remedy(
        "diagonal-multivariate-normal",
        ("torch.MultivariateNormal*", "aten::*Cholesky*", "aten::*Triangular*"),
        "MultivariateNormal treats a diagonal covariance as a full matrix. Use Independent(Normal(mean, std), 1).",
        tensors.has_diagonal_covariance,
    ),
    Remedy(
        "attention-by-hand",
        (),
        "Attention written by hand stores the whole matrix of scores. Unless you need its weights, use "
        "F.scaled_dot_product_attention().",
        tensors.attends_by_hand,
    ),
    Remedy(
        "recurrent-cell-loop",
        (*_aten(*tensors.CELLS), "torch.*Cell", "aten::AddmmBackward0"),
        "A recurrent cell is stepped in Python over inputs that are known beforehand. Give the whole sequence to "
        "nn.LSTM, nn.GRU or nn.RNN.",
        tensors.only_steps_a_cell,
    ),
    Remedy(
        "lstm-packed",
        (),
        "On a CPU, a packed sequence takes the LSTM off its fast kernel. If it is one-way, give it the padded batch, "
        "and pick each sequence's last real output by its length.",
        tensors.packs_on_cpu,
    ),
    Remedy(
        "jacobian-row-by-row",
        ("torch.jacobian",),
        "jacobian() runs one backward pass for each output. Use torch.func.jacrev(), which runs them as one batch.",
        lambda usage: not usage.passes("jacobian", "vectorize"),
    ),
    # This leaves no event, so whatever does comes first.
    Remedy(
        "list-membership",
        (),
        "`in` searches a list from the start. Keep the items in a set, and test against that.",
        data.tests_membership,
    ),
)
