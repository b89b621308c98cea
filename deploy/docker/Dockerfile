# From the repository's root: docker build --file deploy/docker/Dockerfile --tag harnessd .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /built

FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install --yes --no-install-recommends git \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 7420 harnessd \
 && install --directory --owner harnessd --mode 700 /data
COPY --from=build /built/bin/ /usr/local/bin/
COPY deploy/docker/join.sh /usr/local/bin/harnessd-join
USER 7420
ENV HARNESS_HOME=/data
VOLUME /data
EXPOSE 7420/udp
HEALTHCHECK --interval=5s --start-period=30s CMD ["harnessctl", "status"]
ENTRYPOINT ["harnessd"]
