//! Reads and writes S3 objects, and sets up buckets.

use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use aws_sdk_s3::Client;
use aws_sdk_s3::config::{Builder, Region, RequestChecksumCalculation};
use aws_sdk_s3::primitives::ByteStream;
use aws_sdk_s3::types::{
    ChecksumAlgorithm, CompletedMultipartUpload, CompletedPart, CreateBucketConfiguration,
    PublicAccessBlockConfiguration, ServerSideEncryption, ServerSideEncryptionByDefault,
    ServerSideEncryptionConfiguration, ServerSideEncryptionRule,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use tempfile::NamedTempFile;

use super::error::{ForAction, allow_codes, local_error, unanswered};
use super::{DEFAULT_REGION, Sdk, timeouts};
use crate::aws::{AwsError, Object, Result};

/// The usual size of a part in a multipart upload. S3 allows up to 10,000 parts, and each but the
/// last must have at least 5 MiB.
const PART_BYTES: u64 = 8 << 20;
const MAX_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 4;
/// The time limit for uploading one part, which allows for a slow connection.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(300);
const PUT: &str = "s3:PutObject";

fn read_range(file: &File, start: u64, length: u64) -> Result<ByteStream> {
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, start).map_err(local_error)?;
    Ok(bytes.into())
}

fn upload_config() -> Builder {
    Builder::default().timeout_config(timeouts(UPLOAD_TIMEOUT))
}

impl Sdk {
    /// Returns the client for `bucket`. It uses the caller's region until S3 names another.
    async fn s3(&self, bucket: &str) -> Client {
        let config = self.config().await;
        let make = || {
            // A self-hosted store seldom has a DNS name for each bucket, so it gets path-style
            // URLs.
            let has_endpoint = config.endpoint_url().is_some()
                || std::env::var_os("AWS_ENDPOINT_URL_S3").is_some();
            Client::from_conf(Builder::from(config).force_path_style(has_endpoint).build())
        };
        let mut clients = self.s3.lock().await;
        clients.entry(bucket.into()).or_insert_with(make).clone()
    }

    /// Runs a call on `bucket`. If S3 answers that the bucket is in another region, runs it once
    /// more there, which the SDK does not do by itself.
    pub(super) fn run_on_bucket<T, F: Future<Output = Result<T>>>(
        &self,
        bucket: &str,
        call: impl Fn() -> F,
    ) -> Result<T> {
        let region = match self.run(call()) {
            Err(AwsError::OtherRegion { region, .. }) => Region::new(region),
            result => return result,
        };
        self.run(async {
            let config = self.s3(bucket).await.config().to_builder().region(region);
            let client = Client::from_conf(config.build());
            self.s3.lock().await.insert(bucket.into(), client);
        });
        self.run(call())
    }

    pub(super) async fn list_objects(&self, bucket: &str, prefix: &str) -> Result<Vec<Object>> {
        let call = self
            .s3(bucket)
            .await
            .list_objects_v2()
            .bucket(bucket)
            .prefix(prefix);
        let pages = call
            .into_paginator()
            .send()
            .try_collect()
            .await
            .for_action("s3:ListBucket")?;
        let objects = pages
            .into_iter()
            .flat_map(|page| page.contents.unwrap_or_default());
        let convert = |object: aws_sdk_s3::types::Object| {
            Some(Object {
                key: object.key?,
                size: object.size?.try_into().ok()?,
                modified: Timestamp::from_second(object.last_modified?.secs()).ok()?,
            })
        };
        Ok(objects.filter_map(convert).collect())
    }

    pub(super) async fn put_object(&self, bucket: &str, key: &str, file: &File) -> Result<()> {
        let client = &self.s3(bucket).await;
        // A bucket with Object Lock refuses an upload that has no checksum.
        let checksum = &match client.config().request_checksum_calculation() {
            Some(RequestChecksumCalculation::WhenRequired) => None,
            _ => Some(ChecksumAlgorithm::Crc32),
        };
        let size = file.metadata().map_err(local_error)?.len();
        if size <= PART_BYTES {
            let call = client
                .put_object()
                .bucket(bucket)
                .key(key)
                .body(read_range(file, 0, size)?);
            return call
                .customize()
                .config_override(upload_config())
                .send()
                .await
                .for_action(PUT)
                .map(drop);
        }
        let call = client
            .create_multipart_upload()
            .bucket(bucket)
            .key(key)
            .set_checksum_algorithm(checksum.clone());
        let id = &call
            .send()
            .await
            .for_action(PUT)?
            .upload_id
            .unwrap_or_default();
        let length = PART_BYTES.max(size.div_ceil(MAX_PARTS));
        let send = |(number, start): (i32, u64)| async move {
            let call = client.upload_part().bucket(bucket).key(key).upload_id(id);
            let call =
                call.part_number(number)
                    .body(read_range(file, start, length.min(size - start))?);
            let sent = call
                .customize()
                .config_override(upload_config())
                .send()
                .await
                .for_action(PUT)?;
            Ok(CompletedPart::builder()
                .part_number(number)
                .set_e_tag(sent.e_tag)
                .set_checksum_crc32(sent.checksum_crc32)
                .build())
        };
        let upload = async {
            let starts = stream::iter((1..).zip((0..size).step_by(length as usize)));
            let parts: Result<Vec<_>> =
                starts.map(send).buffered(PARTS_AT_ONCE).try_collect().await;
            let parts = CompletedMultipartUpload::builder()
                .set_parts(Some(parts?))
                .build();
            let call = client
                .complete_multipart_upload()
                .bucket(bucket)
                .key(key)
                .upload_id(id);
            let call = call
                .multipart_upload(parts)
                .customize()
                .config_override(upload_config());
            call.send().await.for_action(PUT).map(drop)
        };
        let result = upload.await;
        if result.is_err() {
            // AWS charges for uploaded parts until the upload is aborted. A failure to abort is
            // ignored, so that the original error is reported.
            let _ = client
                .abort_multipart_upload()
                .bucket(bucket)
                .key(key)
                .upload_id(id)
                .send()
                .await;
        }
        result
    }

    pub(super) async fn get_object(&self, bucket: &str, key: &str) -> Result<NamedTempFile> {
        const ACTION: &str = "s3:GetObject";
        let call = self.s3(bucket).await.get_object().bucket(bucket).key(key);
        let mut body = call.send().await.for_action(ACTION)?.body;
        let mut file = NamedTempFile::with_prefix("ftl-download-").map_err(local_error)?;
        while let Some(bytes) = body
            .try_next()
            .await
            .map_err(|error| unanswered(ACTION, &error))?
        {
            file.write_all(&bytes).map_err(local_error)?;
        }
        file.rewind().map_err(local_error)?;
        Ok(file)
    }

    pub(super) async fn delete_object(&self, bucket: &str, key: &str) -> Result<()> {
        let call = self
            .s3(bucket)
            .await
            .delete_object()
            .bucket(bucket)
            .key(key);
        call.send().await.for_action("s3:DeleteObject").map(drop)
    }

    /// Returns whether the bucket exists. Anyone can guess its name, so a bucket that `account`
    /// does not own is an error.
    pub(super) async fn has_bucket(&self, name: &str, account: &str) -> Result<bool> {
        let call = self
            .s3(name)
            .await
            .head_bucket()
            .bucket(name)
            .expected_bucket_owner(account);
        let found = call.send().await.for_action("s3:ListBucket");
        Ok(allow_codes(&["NotFound", "NoSuchBucket", "HTTP 404"], found)?.is_some())
    }

    pub(super) async fn create_bucket(&self, name: &str) -> Result<()> {
        // S3 refuses a location constraint that names its default region.
        let region = Some(self.region_name().await).filter(|region| *region != DEFAULT_REGION);
        let location = region.map(|region| {
            CreateBucketConfiguration::builder()
                .location_constraint(region.into())
                .build()
        });
        let call = self
            .s3(name)
            .await
            .create_bucket()
            .bucket(name)
            .set_create_bucket_configuration(location);
        allow_codes(
            &["BucketAlreadyOwnedByYou"],
            call.send().await.for_action("s3:CreateBucket"),
        )
        .map(drop)
    }

    pub(super) async fn is_private(&self, bucket: &str) -> Result<bool> {
        let call = self
            .s3(bucket)
            .await
            .get_public_access_block()
            .bucket(bucket);
        let found = call
            .send()
            .await
            .for_action("s3:GetBucketPublicAccessBlock");
        let found = allow_codes(&["NoSuchPublicAccessBlockConfiguration"], found)?;
        Ok(found.and_then(|found| found.public_access_block_configuration) == Some(all_blocked()))
    }

    pub(super) async fn make_private(&self, bucket: &str) -> Result<()> {
        let call = self
            .s3(bucket)
            .await
            .put_public_access_block()
            .bucket(bucket);
        let call = call.public_access_block_configuration(all_blocked());
        call.send()
            .await
            .for_action("s3:PutBucketPublicAccessBlock")
            .map(drop)
    }

    pub(super) async fn is_encrypted(&self, bucket: &str) -> Result<bool> {
        let call = self.s3(bucket).await.get_bucket_encryption().bucket(bucket);
        let found = call
            .send()
            .await
            .for_action("s3:GetEncryptionConfiguration");
        Ok(allow_codes(&["ServerSideEncryptionConfigurationNotFoundError"], found)?.is_some())
    }

    pub(super) async fn encrypt(&self, bucket: &str) -> Result<()> {
        const ACTION: &str = "s3:PutEncryptionConfiguration";
        let cipher =
            ServerSideEncryptionByDefault::builder().sse_algorithm(ServerSideEncryption::Aes256);
        let rule = ServerSideEncryptionRule::builder()
            .apply_server_side_encryption_by_default(cipher.build().for_action(ACTION)?);
        let rules = ServerSideEncryptionConfiguration::builder().rules(rule.build());
        let call = self.s3(bucket).await.put_bucket_encryption().bucket(bucket);
        let call = call.server_side_encryption_configuration(rules.build().for_action(ACTION)?);
        call.send().await.for_action(ACTION).map(drop)
    }
}

fn all_blocked() -> PublicAccessBlockConfiguration {
    PublicAccessBlockConfiguration::builder()
        .block_public_acls(true)
        .ignore_public_acls(true)
        .block_public_policy(true)
        .restrict_public_buckets(true)
        .build()
}
