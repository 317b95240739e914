"""Each finding names the right owner, says only what was seen, and advises what this user can still do."""

import built_parts as parts
import pytest
from built import FILE, build, build_ranks, every, recorded, spend
from built_parts import BACKWARD, FORWARD, HUGGING_FACE, LIGHTNING, PLAIN, REST, SAVE, TQDM, Trainer, hook, library
from helpers import causes, only_finding

from torchwhy.experiment.settings import how_to_edit, where_to_edit
from torchwhy.model import Frame, Span
from torchwhy.model.code import Code, starts_definition
from torchwhy.model.fix import Option
from torchwhy.rules.compare import compare
from torchwhy.rules.evidence.syntax import Syntax

CUDA = {"device": "cuda"}
COLLECT = Span("gc.collect", "other", "step", REST)
REFRESH = library("tqdm/std.py", "tqdm.refresh")
# A library that runs the loop, and makes the loader.
LEARN, AGENT = "agent.learn(1000)", library("gymkit/agent.py", "Agent.learn")
IN_A_LIBRARY = Trainer(f"{LEARN}\n", PLAIN.settings, PLAIN.work, {"loader": LEARN})


def in_a_library(*activities, **options):
    learning = spend(BACKWARD, 50, LEARN, AGENT, parts.AUTOGRAD, state="native")
    return build(learning, *activities, model_ms=1, under=IN_A_LIBRARY, **options)


def finding(run, cause):
    (found,) = (one for one in run.findings if one.cause == cause)
    return found


def line_of(run, cause):
    location = finding(run, cause).location
    return location and location.source


class TestCode:
    @pytest.mark.parametrize(
        ("source", "found"),
        [
            ("import gc as bin\nbin.collect()", True),
            ("from gc import collect as sweep\nsweep()", True),
            ("import gc\nframe.collect()", False),
            ("import gc\nprint('gc.collect()')  # gc.collect()", False),
        ],
    )
    def test_a_call_is_known_by_what_it_calls(self, source, found):
        calls = Syntax(Code({FILE: source}), [FILE]).calls(Frame(FILE, "train.py", "<module>", 2, True))
        assert any(name == ["gc", "collect"] for _, name in calls) is found

    @pytest.mark.parametrize(
        "line", ["os.environ['WIDTH'] = '8'", "os.environ.setdefault('WIDTH', '8')", "os.environ.update(WIDTH='8')"]
    )
    def test_a_setting_is_not_a_mention(self, line):
        source = f"'''Set WIDTH = 8.'''\nprint(os.environ['WIDTH'])\n{line}"
        assert Code({FILE: source}).only_setting_of("WIDTH").line == 3
        assert Code({FILE: f"{source}\n{line}"}).only_setting_of("WIDTH") is None

    def test_a_lines_key_leaves_out_only_its_spelling(self):
        def keys(*lines):
            return Code({FILE: "\n".join(lines)}).line_keys(FILE)

        assert keys("  y = self.net(x,  # first", "y=net( x,") == {"y=net(x,"}
        assert keys("tag = 'a #1'", "tag = 'a #2'", "myself.x)", '"""Open') == {
            "tag='a#1'", "tag='a#2'", "myself.x)", '"""Open',
        }  # fmt: skip

    def test_a_definition(self):
        lines = ("  def f(", "class A:", "@cache", "default = 1", "", "# def f():")
        assert list(map(starts_definition, lines)) == [True] * 3 + [False] * 3

    def test_names_lead_back_to_their_definitions(self):
        source = "side = 9\nother = 1\ndef crop(x):\n    return x[:side]\nuse(crop)"
        code = Code({FILE: source})
        assert {at.line for at in code.leading_to([code.only_call_of("use")])} == {1, 4, 5}


@pytest.mark.parametrize(
    ("cause", "settings", "unrelated"),
    [
        ("deterministic-mode", {"cudnn.deterministic": True}, "policy.predict(state, deterministic=True)"),
        ("cudnn-benchmark", {}, "benchmark = 'imagenet'"),
        ("profiler-overhead", {"other_profilers": ["coverage (tracer)"]}, "profile(user)"),
    ],
)
def test_a_line_that_only_looks_like_the_setting_is_not_named(cause, settings, unrelated):
    convolutions = spend(FORWARD, 20, "loss = model(batch)", parts.MODULE, parts.CONVOLUTION)
    assert line_of(build(convolutions, settings=settings, work=CUDA, source=unrelated), cause) is None


class TestProgressBar:
    BAR = hook("TQDMProgressBar.on_train_batch_end", "logging")

    @pytest.mark.parametrize("name", ["self.log", "[Trainer]log_metrics"])
    def test_logging_from_a_callback_is_logging(self, name):
        logging = Span(name, "logging", "step", hook("Watcher.on_train_batch_end"))
        logs = spend(Span("self.log", "logging", "step", logging.parent), 1, calls=9), spend(logging, 40, calls=9)
        assert causes(build(*logs, under=LIGHTNING)) == ["logging"]

    def test_nor_is_the_bar_blamed_for_what_it_asks_a_logger(self):
        asks = library("lightning/pytorch/callbacks/progress/progress_bar.py", "get_standard_metrics")
        assert "progress-bar" not in causes(build(spend(self.BAR, 40, asks), under=LIGHTNING))
        assert causes(build(spend(self.BAR, 40, REFRESH), under=LIGHTNING)) == ["progress-bar"]

    @pytest.mark.parametrize(
        ("frames", "advice"),
        [
            (["set_postfix", "refresh"], "refresh=False"),
            (["set_postfix"], "plain numbers"),
            (["update"], "mininterval"),
        ],
    )
    def test_the_advice_follows_the_call(self, frames, advice):
        drawing = spend(TQDM, 30, "show(loss)", *(library("tqdm/std.py", f"tqdm.{name}") for name in frames))
        assert advice in only_finding(build(drawing), "progress-bar", "show(loss)").fix

    def test_a_bar_is_called_by_its_own_name(self):
        run = build(spend(REST, 30, "show(loss)", library("rich/live.py", "Live.refresh")), under=LIGHTNING)
        found = only_finding(run, "progress-bar", "show(loss)")
        assert found.evidence.startswith("rich takes") and "refresh_per_second" in found.fix


class TestGarbageCollection:
    @pytest.mark.parametrize(
        ("frozen", "threshold", "changes"),
        [(True, 700, ("gc_threshold=100000",)), (False, 200_000, ("gc_freeze=True",)), (True, 200_000, ())],
    )
    def test_what_is_done_already_is_not_advised(self, frozen, threshold, changes):
        signs = {"gc_frozen": frozen, "gc_threshold": threshold}
        run = build(spend(REST, 30, "parse(rows)", state="collecting"), signs=signs, source="gc.set_threshold(most)")
        found = only_finding(run, "garbage-collection", "parse(rows)")
        assert found.changes == changes
        assert ("freeze" in found.fix, "threshold" in found.fix) == (not frozen, threshold == 700)

    def test_another_collect_is_not_the_collectors(self):
        run = build(spend(REST, 30, "table.collect()", library("lazy/store.py", "fill_cache"), state="collecting"))
        assert only_finding(run, "garbage-collection", "table.collect()").title.startswith("Automatic")

    def test_one_call_is_no_habit(self):
        once = spend(COLLECT, lambda step: 900 * (step == 20), "gc.collect()", state="collecting")
        assert "garbage-collection" not in causes(build(once))


class TestCheckpointing:
    def saves_at(self, *steps, files=1):
        return build(spend(SAVE, lambda step: 600 * (step in steps), "save()", state="native", calls=files))

    def test_the_files_of_one_step_are_one_checkpoint(self):
        assert "checkpointing" not in causes(self.saves_at(20, files=3))
        found = finding(self.saves_at(14, 29, 41, files=3), "checkpointing")
        assert found.evidence == "3 saves took 600 ms each."

    @pytest.mark.parametrize(
        ("steps", "title"),
        [((11, 23, 35), "every 12 steps"), ((5, 6, 8), "much of the time"), ((10, 42), "much of the time")],
    )
    def test_an_interval_is_given_only_where_one_was_seen(self, steps, title):
        assert finding(self.saves_at(*steps), "checkpointing").title.endswith(title)


class TestPrecision:
    AUTOCAST = {"autocast": "bfloat16"}  # noqa: RUF012

    def test_autocast_is_at_the_line_that_turned_it_on_or_at_none(self):
        seen = build(work=self.AUTOCAST, origins={"autocast": "enter(mixed)"}, source="kind = torch.bfloat16")
        assert only_finding(seen, "slow-precision", "enter(mixed)", "suspected").fix == "Turn autocast off."
        unseen = build(work=self.AUTOCAST, source="kind = torch.bfloat16")
        assert "float64" not in only_finding(unseen, "slow-precision", None, "suspected").fix

    def test_the_weights_line_is_not_numpys(self):
        run = build(work={"parameter_dtype": "float64"}, source="total = np.float64(0)\nnet.to(torch.double)")
        only_finding(run, "slow-precision", "net.to(", "suspected")

    def test_a_subclass_of_the_arguments_that_has_it_on_by_default(self):
        run = build(work=self.AUTOCAST, settings={"args.bf16": True, "args.class": "TuneConfig"}, under=HUGGING_FACE)
        assert finding(run, "slow-precision").fix == "Pass bf16=False to TuneConfig."


@pytest.mark.parametrize(("kind", "found"), [("squares", ["denormals"]), ("optimizer state", [])])
def test_a_processor_that_minds_subnormals_only_in_a_root(kind, found):
    signs = {f"subnormal.{kind}": 0.5, "subnormal_slowdown": 1.0, "subnormal_root_slowdown": 6.0}
    assert causes(build(spend(parts.UPDATE, 30), signs=signs)) == found


class TestUnequalWork:
    SOURCE = "def pad(text):\n    return fill(text, {})\ndataset = Texts(pad)\nprint({!r})"

    def line(self, slow, fast, **slow_options):
        runs = build(source=fast, model_ms=50), build(source=slow, **slow_options)
        forwards, backwards = (line_of(compare(*pair), "unequal-work") for pair in (runs, runs[::-1]))
        assert forwards == backwards
        return forwards

    def test_the_changed_line_that_leads_to_the_loader(self):
        slow, fast = self.SOURCE.format(512, "long"), self.SOURCE.format(16, "short")
        assert self.line(slow, fast, shape=lambda _: (8, 512)) == "return fill(text, 512)"

    def test_the_loader_if_nothing_that_leads_to_it_has_changed(self):
        source = self.SOURCE.format("width", "done")
        assert self.line(source, source, work={"batch_size": 64}) == "loader = DataLoader("

    def test_the_only_line_that_differs_unless_the_arguments_do_too(self):
        slow, fast, work = (
            "'''All of it.'''",
            "'''The head.'''\nbody.requires_grad_(False)",
            {"trainable_parameters": 9},
        )
        assert self.line(slow, fast, work=work) == "body.requires_grad_(False)"
        assert self.line(slow, fast, work=work, command=("python", "train.py", "--wide")) is None


class TestArgumentValidation:
    MADE = library("torch/distributions/distribution.py", "Distribution.__init__")
    SCORED = library("torch/distributions/distribution.py", "Distribution._validate_sample")

    def test_not_the_making_of_a_distribution_that_checks_nothing(self):
        assert "argument-validation" not in causes(build(spend(FORWARD, 30, "Normal(mean, 1)", self.MADE)))

    def test_in_a_library(self):
        found = finding(in_a_library(spend(FORWARD, 30, LEARN, AGENT, self.SCORED)), "argument-validation")
        assert "gymkit makes the distributions" in found.evidence and found.changes == ("validate_args=False",)

    def test_asked_for_although_the_default_is_off(self):
        run = build(spend(FORWARD, 30, "score(x)", self.SCORED), settings={"distributions.validate_args": False})
        found = only_finding(run, "argument-validation", "score(x)")
        assert "leave out validate_args=True" in found.fix and not found.changes


@pytest.mark.parametrize(
    ("cause", "span", "callee"),
    [
        ("cache-clearing", parts.EMPTY_CACHE, [library("torch/cuda/memory.py", "empty_cache")]),
        ("checkpointing", SAVE, [library("torch/serialization.py", "save")]),
        ("garbage-collection", COLLECT, []),
        ("metrics", REST, [library("sklearn/metrics/_ranking.py", "roc_auc_score")]),
        ("progress-bar", TQDM, [REFRESH]),
    ],
)
def test_a_librarys_call_is_not_the_users_to_edit(cause, span, callee):
    theirs = in_a_library(spend(span, 40, LEARN, AGENT, *callee))
    assert finding(theirs, cause).fix.startswith("gymkit does this, not your code: look for its option to")
    in_a_callback = in_a_library(spend(span, 40, LEARN, AGENT, "after_step()", *callee))
    assert "gymkit" not in finding(in_a_callback, cause).fix


class TestLoaders:
    STARTS = spend(parts.START_WORKERS, every(10, 300))

    def test_one_that_a_library_makes(self):
        run = in_a_library(self.STARTS, epoch=10)
        assert finding(run, "worker-restart").fix.startswith("gymkit makes the loader")
        assert how_to_edit(Option("num_workers", 2), run) == "Have gymkit pass num_workers=2 to its DataLoader."

    def test_workers_that_are_persistent_already(self):
        found = finding(build(self.STARTS, epoch=10, settings={"loader.persistent_workers": True}), "worker-restart")
        assert found.fix.startswith("Make the loader once") and not found.changes


def test_a_library_is_given_its_device():
    assert finding(in_a_library(settings={"gpu.present": True}), "unused-accelerator").fix.startswith("Give gymkit")


def test_a_metric_that_is_computed_once_an_epoch_already():
    computing = library("torchmetrics/metric.py", "Metric.compute")
    run = build(spend(parts.BETWEEN_EPOCHS, every(2, 60), "auc.compute()", computing), epoch=2)
    assert "epoch" not in only_finding(run, "metrics", "auc.compute()").fix


def test_shapes_that_are_dynamic_already():
    source, signs = "net = torch.compile(net, dynamic=True)", {"recompile_reason": "size mismatch at index 0"}
    run = build(spend(parts.COMPILE, 40), signs=signs, source=source)
    assert "dynamic" not in only_finding(run, "recompilation", source).fix


def test_a_start_up_that_loads_from_disk_is_not_told_to_keep_things_there():
    run = build(spend(parts.STARTUP, 9000, "table = restore(path)", library("torch/serialization.py", "load")))
    assert only_finding(run, "slow-startup", "restore(path)").fix.startswith("It is loading what was saved")


def test_lightnings_bar_is_not_blamed_for_reads_if_it_shows_no_values():
    run = build(spend(parts.READ, 40, gpu_busy=1), spend(REST, 20), timed_gpu=True, under=LIGHTNING)
    assert "prog_bar" not in finding(run, "host-sync").fix


def test_a_late_ranks_inner_cause_says_whether_its_fix_changes_the_results():
    waits = recorded(spend(parts.REDUCE, 50, "loss.backward()", state="blocked"))
    late = recorded(spend(parts.START_WORKERS, 50))
    found = finding(build_ranks(waits, late), "straggler")
    assert "started again" in found.evidence and found.changes_results


@pytest.mark.parametrize(
    ("under", "option", "words"),
    [
        (PLAIN, Option("num_workers", 4), "Pass num_workers=4 to each DataLoader."),
        (HUGGING_FACE, Option("num_workers", 4), "Pass dataloader_num_workers=4 to TrainingArguments."),
        (HUGGING_FACE, Option("progress_bar", False), "Pass disable_tqdm=True to TrainingArguments."),
        (HUGGING_FACE, Option("empty_cache", False), "Remove torch.cuda.empty_cache() from the loop."),
        (LIGHTNING, Option("deterministic", False), "Pass deterministic=False to the Trainer."),
    ],
)
def test_proves_words_fit_the_trainer(under, option, words):
    assert how_to_edit(option, build(under=under)) == words


def test_and_so_does_its_line():
    line = where_to_edit(Option("num_workers", 4), build(under=HUGGING_FACE), users_own=True)
    assert line.source == "dataloader_num_workers=workers,"


def test_more_workers_are_asked_for_at_the_loader_though_the_finding_is_at_the_slow_code():
    run = build(spend(parts.DATA, 50, "for batch in loader:", parts.FETCH, "image = decode(path)"))
    finding = only_finding(run, "slow-input", "decode(path)")
    assert "num_workers=workers" in where_to_edit(finding.remedy.trials[0], run, users_own=False).source
