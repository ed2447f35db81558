import pytest

import metricsunits as mu

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("is_given", [True, False])
def test_a_compiled_function_may_call_the_run(tmp_path, recwarn, is_given):
    def record(folder, wrap):
        torch.manual_seed(0)
        model = torch.nn.Linear(4, 2)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        with mu.watch(model, optimizer, out=folder) as run:

            @wrap
            def train(x):
                optimizer.zero_grad()
                loss = model(x).square().mean()
                loss.backward()
                run.gradients()
                optimizer.step()
                run.step(loss=loss) if is_given else run.step()
                run.log({"twice": loss * 2}, thrice=loss * 3)

            for _ in range(12):
                train(torch.randn(5, 4))
        results = mu.load(folder)
        assert results.table("gaps").num_rows == 0
        return sorted(results.table("arrays")["l2"].to_pylist()), sorted(
            results.table("scalars")["value"].to_pylist()
        )

    torch.compiler.reset()
    norms, scalars = record(tmp_path / "compiled", lambda train: torch.compile(train, backend="eager"))
    assert (len(norms), len(scalars)) == (12 * 4, 12 * (2 + is_given))
    assert (norms, scalars) == record(tmp_path / "plain", lambda train: train)
    assert not [each for each in recwarn if "metricsunits" in str(each.message)]
