import pytest
import torch

from everlearn import EverlearnError


def watch_second_task(teach, tasks, **changes):
    """The learner, the Q that task 2 had to avoid, and its keys and prompts after every step."""
    learner = teach("koppa", upto=1, **changes)
    q, steps, after_step = learner.basis.Q.clone(), [], learner.after_step

    def record(progress):
        after_step(progress)
        steps.append(
            [part.new.detach().clone() for part in (learner.pool.keys, learner.pool.prompts)]
        )

    learner.after_step = record
    learner.learn(tasks[1])
    return learner, q, steps


@pytest.mark.parametrize("projection", ["lookahead", "afterwards"])
def test_keys_are_orthogonal_and_frozen_from_the_end_of_phase_one(teach, tasks, projection):
    learner, q, steps = watch_second_task(teach, tasks, projection=projection)
    keys, prompts = zip(*steps, strict=True)
    assert len(steps) == 8
    assert not torch.equal(keys[1], keys[2])
    assert (keys[3] @ q).abs().max() < 1e-6 < keys[3].norm(dim=-1).min()
    assert torch.equal(keys[3], learner.pool.keys()[2:])
    assert not torch.equal(prompts[3], prompts[7])


def test_only_the_naive_way_projects_the_stored_keys_during_phase_one(teach, tasks):
    def overlap(projection):
        _, q, steps = watch_second_task(teach, tasks, projection=projection)
        return (steps[0][0] @ q).abs().max()

    assert overlap("afterwards") < 1e-6 < 0.01 < overlap("lookahead")


def test_the_look_ahead_gradient_flows_through_the_projection(teach, tasks):
    learner = teach("koppa", upto=1)
    learner.task_classes.append(tasks[1].classes)
    learner.begin_task(tasks[1])
    learner.prompt(learner.queries(tasks[1].train)).square().sum().backward()
    gradient = learner.pool.keys.new.grad
    assert (gradient @ learner.basis.Q).abs().max() < 1e-5 * gradient.norm()


@pytest.mark.parametrize(("projection", "kept"), [("lookahead", True), ("none", False)])
def test_a_query_inside_q_gets_its_old_prompt(teach, tasks, projection, kept):
    q = teach("koppa", upto=1).basis.Q
    queries = (q @ torch.linspace(-2, 3, 5 * q.shape[1]).view(-1, 5)).T
    before, after = (teach("koppa", upto, projection=projection).pool(queries) for upto in (1, 2))
    assert torch.allclose(before, after, atol=1e-6, rtol=0) == kept


def test_a_full_basis_warns_and_gives_no_nan(teach, tasks):
    learner = teach("koppa", upto=1)
    learner.basis.Q = torch.eye(32)
    before = learner.features(tasks[0].test)
    with pytest.warns(UserWarning, match="fills the whole query space"):
        learner.learn(tasks[1])
    assert all(tensor.isfinite().all() for tensor in learner.learned_tensors().values())
    torch.testing.assert_close(learner.features(tasks[0].test), before)


def test_masks_with_projection_are_refused(teach):
    with pytest.raises(EverlearnError, match="masks=false or projection=none"):
        teach("koppa", masks=True)
