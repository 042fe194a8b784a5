"""The checker passes a sound history, and fails each kind of unsound one."""

import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from . import records
from .checker import PATIENCE, THAW, check
from .records import Fault, Lock, Records, Sample, Setting, Step, Write
from .report import report
from .store import Store
from .timeline import draw

CUT = Fault(1, "cut-pod", "a", 10, 20)
FREEZE = Fault(1, "freeze-pod", "a", 10, 20, frozen="a", thawed=20)


def turn(pod: str, token: int, first: float, last: float, mode: str = "request", process: str = "1") -> list[Step]:
    times = [first + second for second in range(int(last - first))] + [last]
    return [Step("job", mode, pod, f"node-{pod}", process, token, at) for at in times]


def history(*turns: list[Step], faults: tuple[Fault, ...] = (CUT,), permits: int = 1) -> Records:
    """With a store that does its job. The lease is 5 s."""
    steps = sorted((step for steps in turns for step in steps), key=lambda step: step.at)
    writes = [Write(all(old.token <= step.token for old in steps[:index]), step) for index, step in enumerate(steps)]
    return Records(Setting("standalone", 0, [Lock("job", 5, permits)], 0, 200), steps, writes, list(faults))


def sound() -> Records:
    return history(turn("a", 1, 0, 14), turn("b", 2, 15, 30))


class Case(unittest.TestCase):
    def assert_finds(self, recorded: Records, *kinds: str) -> None:
        found = [text.removeprefix("job: ").split(":")[0] for text in check(recorded).violations]
        self.assertEqual(found, list(kinds))


class OneHolder(Case):
    def test_a_sound_history_passes(self) -> None:
        self.assert_finds(sound())

    def test_an_overlap_of_a_millisecond_fails(self) -> None:
        self.assert_finds(history(turn("a", 1, 0, 15.001), turn("b", 2, 15, 30)), "overlap")

    def test_a_turn_between_two_steps_of_another_fails(self) -> None:
        self.assert_finds(history(turn("a", 1, 0, 30), turn("b", 2, 15.2, 15.4)), "overlap")

    def test_two_processes_of_one_pod_are_two_holders(self) -> None:
        first, second = turn("a", 1, 0, 16, "grant-file"), turn("a", 1, 15, 30, "grant-file", process="2")
        self.assert_finds(history(first, second), "overlap")

    def test_permits_allow_that_many_and_no_more(self) -> None:
        two = turn("a", 2, 0, 30), turn("b", 1, 5, 30)
        self.assert_finds(history(*two, permits=2))
        self.assert_finds(history(*two, turn("c", 3, 7, 8), permits=2), "overlap")


class Thaws(Case):
    def late(self, at: float, fault: Fault, mode: str = "request") -> Records:
        return history(turn("a", 1, 0, 9, mode), turn("a", 1, at, at, mode), turn("b", 2, 15, 30), faults=(fault,))

    def test_a_step_just_after_a_thaw_is_counted_and_excused(self) -> None:
        for fault in FREEZE, Fault(1, "freeze-node", "node-a", 10, 20, frozen="node-a", thawed=20):
            self.assert_finds(self.late(20.1, fault))
            self.assertEqual(check(self.late(20.1, fault)).thawed_steps, 1)

    def test_no_other_late_step_is(self) -> None:
        self.assert_finds(self.late(20.1 + THAW, FREEZE), "overlap")
        self.assert_finds(self.late(19, FREEZE), "overlap")
        self.assert_finds(self.late(20.1, CUT), "overlap")
        self.assert_finds(self.late(20.1, Fault(1, "freeze-pod", "c", 10, 20, frozen="c", thawed=20)), "overlap")
        self.assert_finds(self.late(20.1, FREEZE, "annotation"), "overlap")

    def test_the_store_must_refuse_it(self) -> None:
        recorded = self.late(20.1, FREEZE)
        recorded.writes = [Write(True, write.step) for write in recorded.writes]
        self.assert_finds(recorded, "store")


class Tokens(Case):
    def test_a_lower_or_equal_token_fails(self) -> None:
        for token in 1, 2:
            self.assert_finds(history(turn("a", 2, 0, 14), turn("b", token, 15, 30)), "token did not rise")

    def test_only_an_elected_pod_keeps_its_token_over_a_restart(self) -> None:
        def restart(mode: str, pod: str) -> Records:
            return history(turn("a", 1, 0, 14, mode), turn(pod, 1, 15, 30, mode, process="2"))

        self.assert_finds(restart("annotation", "a"))
        self.assert_finds(restart("annotation", "b"), "token did not rise")
        self.assert_finds(restart("request", "a"), "token did not rise")


class Resumption(Case):
    def test_the_pause_counts_from_the_end_of_the_faults(self) -> None:
        self.assertEqual(check(history(turn("a", 1, 0, 14), turn("b", 2, 27, 30))).pauses, {"job": [7]})

    def test_the_rest_of_an_old_lease_is_not_resumption(self) -> None:
        self.assert_finds(history(turn("a", 1, 0, 24)), "stall")
        self.assert_finds(history(turn("a", 1, 0, 26)))

    def test_work_that_resumes_too_late_fails(self) -> None:
        self.assert_finds(history(turn("a", 1, 0, 14), turn("b", 2, 21 + PATIENCE, 200)), "stall")

    def test_work_that_took_another_fault_to_resume_fails(self) -> None:
        faults = CUT, Fault(2, "kill-operator", "operator", 40, 40)
        self.assert_finds(history(turn("a", 1, 0, 14), turn("b", 2, 41, 50), faults=faults), "stall")

    def test_a_run_without_work_or_faults_fails(self) -> None:
        self.assert_finds(history(), "store", "stall", "no work")
        self.assert_finds(history(turn("a", 1, 0, 30), faults=()), "no faults")


class Growth(Case):
    def test_a_steady_rise_fails_and_a_spike_does_not(self) -> None:
        for gauge in "operator MiB", "operator sockets", "Redis keys":
            recorded = sound()
            recorded.samples = [Sample(at, gauge, "p", 90 if at == 28 else 10) for at in range(30)]
            self.assert_finds(recorded)
            recorded.samples = [Sample(at, gauge, "p", 10 + at / 2) for at in range(30)]
            self.assert_finds(recorded, "growth")

    def test_a_restart_does_not_hide_a_leak(self) -> None:
        recorded = sound()
        recorded.samples = [Sample(at, "operator MiB", f"p {at // 20}", 10 + at % 20) for at in range(30)]
        self.assert_finds(recorded, "growth")


class FromFiles(Case):
    def test_an_overlap_and_a_panic_reach_the_report_and_the_timeline(self) -> None:
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        recorded = history(turn("a", 1, 0, 16.5), turn("b", 2, 15, 30))
        text = "".join(" ".join(map(str, step)) + "\n" for step in recorded.steps)
        store = Store(folder, recorded.setting.locks)
        (folder / "store.pipe").write_text(text)
        store.close()
        for path, content in ("steps/all", text + "job request b no"), ("logs/a.log", "thread panicked at x.rs\n"):
            (folder / path).parent.mkdir()
            (folder / path).write_text(content)
        records.append(folder, recorded.setting)
        records.append(folder, CUT)

        loaded = records.load(folder)
        self.assertEqual(loaded.writes, recorded.writes)
        self.assertEqual([write.step.at for write in loaded.writes if not write.accepted], [16.5])
        self.assert_finds(loaded, "overlap", "panic")
        self.assertIn("VIOLATION standalone: job: overlap: a (token 1", report([(loaded, check(loaded))]))
        bars = {bar[0].text: bar.get("y") for bar in ElementTree.fromstring(draw(loaded, check(loaded))) if len(bar)}
        self.assertEqual(set(bars), {"a 1", "b 2", "round 1: cut-pod a"})
        self.assertNotEqual(bars["a 1"], bars["b 2"])
