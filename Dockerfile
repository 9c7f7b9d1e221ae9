# One image with the three services and the freshet command. The container's command picks one.
FROM golang:1.27-trixie AS build
WORKDIR /src
COPY . .
# projector and freshet link librdkafka, which needs cgo and glibc.
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    go build -trimpath -o /out/ ./commandsvc ./projector ./queryapi ./cmd/freshet

FROM debian:trixie-slim
# curl is for the health checks.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /out/ /usr/local/bin/
USER 65534:65534
CMD ["freshet", "--help"]
