ARG BUILDER=docker.io/library/rust:1.95-bookworm
ARG BASE=docker.io/library/debian:bookworm-slim

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
ARG PROFILE=release
RUN cargo install --locked --path . --profile "$PROFILE" --root /out

FROM ${BASE}
COPY --from=build /out/bin/ /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["tenantry"]
