IMAGE ?= holdfast:$(shell sed -n 's/^appVersion: //p' charts/holdfast/Chart.yaml)
BUILDER ?= docker

.PHONY: help demo test test-long chaos bench packages lint generate image

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 12

demo: ## Watch a failover on a throwaway cluster
	@tests/tools/demo

test: ## Run every test that this machine can
	@tests/tools/test

test-long: ## Run the slow tests, and those of speed, on an idle machine
	@tests/tools/test --long

chaos: ## Check the promises under faults, as root; MINUTES, TOPOLOGY and SEED narrow it
	@tests/tools/chaos

bench: ## Measure Holdfast beside its peers; ROWS picks rows
	@tests/bench/run $(ROWS)

packages: ## Run a failover from each way of packaging the last commit, as root
	@tests/tools/packages

lint: ## Check format and lints
	@tests/tools/lint

generate: ## Rewrite the CRD, the OpenAPI file and the plain manifest
	cargo build
	tests/tools/generate

image: ## Build the image IMAGE with BUILDER (docker, podman or buildah)
	$(BUILDER) build --tag $(IMAGE) .
