package config

import (
	"strings"
	"sync"
)

// valueType is what the kubelet needs for a field.
type valueType int

const (
	untyped valueType = iota
	stringType
	boolType
	intType
	floatType
	durationType
)

// kubeletFields are those of KubeletConfiguration v1beta1 in Kubernetes 1.34.
// A path has [] for the items of a list, and * for the values of a map.
var kubeletFields = map[valueType]string{
	stringType: `
		address allowedUnsafeSysctls[] apiVersion authentication.x509.clientCAFile authorization.mode cgroupDriver
		cgroupRoot clusterDNS[] clusterDomain configMapAndSecretChangeDetectionStrategy containerLogMaxSize
		containerRuntimeEndpoint contentType cpuManagerPolicy cpuManagerPolicyOptions.* enforceNodeAllocatable[]
		evictionHard.* evictionMinimumReclaim.* evictionSoft.* evictionSoftGracePeriod.* hairpinMode
		healthzBindAddress imagePullCredentialsVerificationPolicy imageServiceEndpoint kind kubeReserved.*
		kubeReservedCgroup kubeletCgroups logging.format logging.options.json.infoBufferSize
		logging.options.text.infoBufferSize logging.vmodule[].filePattern memoryManagerPolicy
		memorySwap.swapBehavior podCIDR podLogsDir preloadedImagesVerificationAllowlist[] providerID qosReserved.*
		registerWithTaints[].effect registerWithTaints[].key registerWithTaints[].timeAdded
		registerWithTaints[].value reservedMemory[].limits.* reservedSystemCPUs resolvConf
		showHiddenMetricsForVersion staticPodPath staticPodURL staticPodURLHeader.*[] systemCgroups systemReserved.*
		systemReservedCgroup tlsCertFile tlsCipherSuites[] tlsMinVersion tlsPrivateKeyFile topologyManagerPolicy
		topologyManagerPolicyOptions.* topologyManagerScope tracing.endpoint volumePluginDir`,
	boolType: `
		authentication.anonymous.enabled authentication.webhook.enabled cgroupsPerQOS cpuCFSQuota
		enableContentionProfiling enableControllerAttachDetach enableDebugFlagsHandler enableDebuggingHandlers
		enableProfilingHandler enableServer enableSystemLogHandler enableSystemLogQuery failCgroupV1 failSwapOn
		featureGates.* kernelMemcgNotification localStorageCapacityIsolation logging.options.json.splitStream
		logging.options.text.splitStream makeIPTablesUtilChains mergeDefaultEvictionSettings protectKernelDefaults
		registerNode rotateCertificates runOnce seccompDefault serializeImagePulls serverTLSBootstrap
		singleProcessOOMKill`,
	intType: `
		containerLogMaxFiles containerLogMaxWorkers eventBurst eventRecordQPS evictionMaxPodGracePeriod healthzPort
		imageGCHighThresholdPercent imageGCLowThresholdPercent iptablesDropBit iptablesMasqueradeBit kubeAPIBurst
		kubeAPIQPS logging.verbosity logging.vmodule[].verbosity maxOpenFiles maxParallelImagePulls maxPods
		nodeLeaseDurationSeconds nodeStatusMaxImages oomScoreAdj podPidsLimit podsPerCore port readOnlyPort
		registryBurst registryPullQPS reservedMemory[].numaNode shutdownGracePeriodByPodPriority[].priority
		shutdownGracePeriodByPodPriority[].shutdownGracePeriodSeconds tracing.samplingRatePerMillion
		userNamespaces.idsPerPod`,
	floatType: "memoryThrottlingFactor",
	durationType: `
		authentication.webhook.cacheTTL authorization.webhook.cacheAuthorizedTTL
		authorization.webhook.cacheUnauthorizedTTL containerLogMonitorInterval cpuCFSQuotaPeriod
		cpuManagerReconcilePeriod crashLoopBackOff.maxContainerRestartPeriod evictionPressureTransitionPeriod
		fileCheckFrequency httpCheckFrequency imageMaximumGCAge imageMinimumGCAge logging.flushFrequency
		nodeStatusReportFrequency nodeStatusUpdateFrequency runtimeRequestTimeout shutdownGracePeriod
		shutdownGracePeriodCriticalPods streamingConnectionIdleTimeout syncFrequency volumeStatsAggPeriod`,
}

// kubeletField is a field with all that is beneath it.
type kubeletField struct {
	kind kind
	// scalarType is set for a scalar.
	scalarType valueType
	// inner holds the fields of a struct, or only "*" for a map, or only "[]" for a list.
	inner map[string]*kubeletField
}

var kubeletSchema = sync.OnceValue(func() *kubeletField {
	root := &kubeletField{inner: map[string]*kubeletField{}}
	for scalarType, paths := range kubeletFields {
		for _, path := range strings.Fields(paths) {
			root.add(strings.Split(strings.ReplaceAll(path, "[]", ".[]"), "."), scalarType)
		}
	}
	return root
})

func (f *kubeletField) add(path []string, scalarType valueType) {
	if len(path) == 0 {
		f.scalarType = scalarType
		return
	}
	f.kind = mapping
	if path[0] == "[]" {
		f.kind = list
	}
	if f.inner[path[0]] == nil {
		f.inner[path[0]] = &kubeletField{inner: map[string]*kubeletField{}}
	}
	f.inner[path[0]].add(path[1:], scalarType)
}
