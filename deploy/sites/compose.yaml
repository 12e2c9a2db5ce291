# A rehearsal on one machine: a coordinator and three sites. In this folder, with data/a.csv, b.csv and c.csv:
#
#   distnoise kits kits --coordinator coordinator:8786 --site a --site b --site c --analyst analyst
#   mkdir -p out/a out/b out/c out/analyst
#   export OWNER=$(id -u):$(id -g) LABEL=status
#   docker compose up --build --detach
#   docker compose run --rm analyst
name: distnoise

x-party: &party
  image: distnoise-sites
  pull_policy: never
  # Keys are readable by their owner only.
  user: ${OWNER:?set OWNER to the user and group that own the kits}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-site: &site
  <<: *party
  command: [site, --kit, kit, --data, data=data.csv, --label, "${LABEL:?set LABEL to the label column}", --out, out]
  mem_limit: 4g
  depends_on: [coordinator]

services:
  coordinator:
    <<: *party
    build: {context: ../.., dockerfile: deploy/sites/Dockerfile}
    pull_policy: build
    command: [coordinator, --kit, kit]
    volumes: ["./kits/coordinator:/srv/kit:ro"]

  site-a:
    <<: *site
    volumes: ["./kits/a:/srv/kit:ro", "./data/a.csv:/srv/data.csv:ro", "./out/a:/srv/out", "cache-a:/var/cache/distnoise"]

  site-b:
    <<: *site
    volumes: ["./kits/b:/srv/kit:ro", "./data/b.csv:/srv/data.csv:ro", "./out/b:/srv/out", "cache-b:/var/cache/distnoise"]

  site-c:
    <<: *site
    volumes: ["./kits/c:/srv/kit:ro", "./data/c.csv:/srv/data.csv:ro", "./out/c:/srv/out", "cache-c:/var/cache/distnoise"]

  analyst:
    <<: *party
    profiles: [analyst]
    restart: "no"
    command: [scan, --kit, kit, --dataset, data, --out, out]
    volumes: ["./kits/analyst:/srv/kit:ro", "./out/analyst:/srv/out", "cache-analyst:/var/cache/distnoise"]

volumes:
  cache-a:
  cache-b:
  cache-c:
  cache-analyst:
