"""The service that one would write first: FastAPI calling LightGBM's `pred_contrib`."""

import json
import os
from pathlib import Path
from typing import Any

import lightgbm as lgb
import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel


class Window(BaseModel):
    id: str | None = None
    features: dict[str, float | str | None]


class Body(BaseModel):
    windows: list[Window]


def create_app() -> FastAPI:
    folder, app = Path(os.environ["MHRISK_MODEL"]), FastAPI()
    boosters = [lgb.Booster(model_file=path) for path in sorted(folder.glob("members/*.txt"))]
    inputs = json.loads((folder / "manifest.json").read_text())["inputs"]
    names = [entry["name"] for entry in inputs]
    codes = [{level: code for code, level in enumerate(entry.get("categories", []))} for entry in inputs]

    @app.get("/readyz")
    async def ready() -> bool:
        return True

    @app.post("/predict")
    async def predict(body: Body) -> dict[str, Any]:
        rows = [[window.features[name] for name in names] for window in body.windows]
        matrix = np.array(
            [[known.get(value, value) for known, value in zip(codes, row, strict=True)] for row in rows], float
        )
        shap = np.array([booster.predict(matrix, pred_contrib=True, num_threads=1) for booster in boosters])
        scores = (1 / (1 + np.exp(-shap.sum(axis=2)))).mean(axis=0).tolist()
        contributions = (dict(zip(names, row, strict=False)) for row in shap.mean(axis=0).tolist())
        return {
            "predictions": [{"risk_score": s, "contributions": c} for s, c in zip(scores, contributions, strict=True)]
        }

    return app
