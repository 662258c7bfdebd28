"""Calls the service through the generated Python client: python score.py URL [KEY]"""

import json
import sys

from mhrisk_client import AuthenticatedClient
from mhrisk_client.api.scoring import get_model, predict
from mhrisk_client.models import ModelInfo, PredictResponse, Problem


def main(url: str, key: str = "none") -> None:
    with AuthenticatedClient(url, token=key, raise_on_unexpected_status=True) as client:
        model = get_model.sync(client=client)
        if not isinstance(model, ModelInfo):
            sys.exit(f"refused: {model}")
        body = model.example
        features, name = body.windows[0].features, model.inputs[0].name

        features[name] = None  # unknown
        answer = predict.sync(client=client, body=body)
        assert isinstance(answer, PredictResponse)

        del features[name]  # an error: every input must be present
        problem = predict.sync(client=client, body=body)
        assert isinstance(problem, Problem)

    result = {"score": answer.predictions[0].risk_score, "status": problem.status, "at": problem.errors[0].pointer}
    sys.stdout.write(f"{json.dumps(result)}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
