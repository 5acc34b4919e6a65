"""A module for each resource. Each router states the right that its routes need."""

from app.api.routes import datasets, health, inference, jobs, models, pages, predict, training

ROUTERS = (
    training.router,
    predict.router,
    jobs.router,
    models.router,
    datasets.router,
    pages.router,
    health.router,
    inference.router,
)
