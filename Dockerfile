# The builder needs Go, a shell and /etc/ssl/certs/ca-certificates.crt.
ARG GO_IMAGE=golang:1.26

# The compiler runs natively and cross-compiles, so no target needs emulation.
FROM --platform=$BUILDPLATFORM ${GO_IMAGE} AS source
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ENV CGO_ENABLED=0

FROM source AS build-shop
ARG TARGETOS
ARG TARGETARCH
RUN --mount=type=cache,target=/root/.cache/go-build \
    GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w" -o /out/shop ./examples/shop

FROM source AS build-tailrace
ARG TARGETOS
ARG TARGETARCH
ARG VERSION=dev
RUN --mount=type=cache,target=/root/.cache/go-build \
    GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /out/tailrace ./cmd/tailrace \
    && mkdir /out/data

FROM scratch AS base
COPY --from=source /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
ENV PATH=/usr/local/bin
# A number, so that Kubernetes can check runAsNonRoot.
USER 65532:65532

# The demo's workload.
FROM base AS shop
COPY --from=build-shop /out/shop /usr/local/bin/
ENTRYPOINT ["shop"]

# The last stage is the default target.
FROM base AS tailrace
COPY --from=build-tailrace /out/tailrace /usr/local/bin/
COPY --from=build-tailrace --chown=65532:65532 /out/data /data
WORKDIR /data
ENV TAILRACE_HTTP__LISTEN=:9380
EXPOSE 9380
# The probe gives up after 5s and says why, so the timeout is longer than that.
HEALTHCHECK --interval=5s --timeout=6s --start-period=30s --retries=3 CMD ["tailrace", "health"]
ENTRYPOINT ["tailrace"]
CMD ["run"]
