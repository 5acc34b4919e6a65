# docker compose up --build --scale worker=3

x-labelset: &labelset
  build:
    context: .
    args:
      EXTRAS: ${LABELSET_EXTRAS:-} # [encoders] or [tuning]
  init: true
  restart: unless-stopped
  volumes:
    - store:/store
  depends_on:
    database:
      condition: service_healthy

x-settings: &settings
  LABELSET_STORE: /store
  LABELSET_ENCODERS: ${LABELSET_ENCODERS:-}
  HF_HOME: /store/encoders # downloaded once, for all containers
  LABELSET_DATABASE_URL: postgresql://labelset@database:5432/labelset
  # Apart from the URL, in which a character such as @ would need escaping.
  PGPASSWORD: ${POSTGRES_PASSWORD:-labelset}

services:
  api:
    <<: *labelset
    command: [labelset, serve, --workers, "0", --demo]
    environment:
      <<: *settings
      LABELSET_HOST: 0.0.0.0
      LABELSET_API_KEYS: ${LABELSET_API_KEYS:-}
      LABELSET_PREDICT_KEYS: ${LABELSET_PREDICT_KEYS:-}
      # Safe only because the port is published on loopback. Set keys before widening it.
      LABELSET_ALLOW_ANONYMOUS: "true"
    ports:
      - 127.0.0.1:8000:8000
    stop_grace_period: 30s

  worker:
    <<: *labelset
    command: [labelset, worker]
    environment: *settings
    healthcheck:
      disable: true # the image's check asks the API

  database:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: labelset
      # Read only when the volume is first made. To change it later, see docs/operations.md.
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-labelset}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, labelset]
      interval: 2s
      retries: 30

volumes:
  store:
  database:
