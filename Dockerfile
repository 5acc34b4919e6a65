FROM python:3.11-slim

ENV PYTHONUNBUFFERED=1 \
    LABELSET_HOST=0.0.0.0 \
    LABELSET_STORE=/store

COPY pyproject.toml constraints.txt README.md /src/
COPY app /src/app
COPY core /src/core
COPY labelset /src/labelset
# For pretrained text encoders, build with --build-arg EXTRAS=[encoders] or [tuning].
ARG EXTRAS=
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src$EXTRAS" \
    && useradd --system --uid 10001 --create-home labelset \
    && install --directory --owner labelset /store

USER 10001
VOLUME /store
EXPOSE 8000
# The empty ProxyHandler keeps HTTP_PROXY from diverting the check.
HEALTHCHECK --interval=10s --start-period=30s \
    CMD ["python", "-c", "import os, urllib.request as u; p = os.environ.get('LABELSET_PORT', ''); u.build_opener(u.ProxyHandler({})).open(f'http://127.0.0.1:{p if p.isdigit() else 8000}/readyz', timeout=5)"]

# Refuses to start until given LABELSET_API_KEYS, or LABELSET_ALLOW_ANONYMOUS=true.
CMD ["labelset", "serve"]
