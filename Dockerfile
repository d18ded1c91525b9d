# docker buildx build --platform linux/amd64,linux/arm64 --build-arg VERSION=1.2.3 -t REPOSITORY:1.2.3 --push .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
COPY cmd cmd
COPY pkg pkg
COPY policies policies
COPY LICENSE ./
COPY bpf/LICENSE.* bpf/
COPY scripts/licences scripts/
ARG TARGETARCH VERSION
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
	CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath \
	-ldflags "-s -w -X github.com/seamwall/seamwall/pkg/internal/version.release=$VERSION" -o /out/usr/bin/seamwall ./cmd/seamwall && \
	mkdir -p /out/usr/share/doc/seamwall && scripts/licences >/out/usr/share/doc/seamwall/copyright

# The daemon works in the node's own mounts, and so uses the node's certificates.
FROM scratch
COPY --from=build /out /
ENV PATH=/usr/bin
USER 65532
ENTRYPOINT ["/usr/bin/seamwall"]
